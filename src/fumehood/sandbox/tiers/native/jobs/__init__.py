"""What runs beside a native session's runs, and the ports that lead to it. Loaded on demand."""
