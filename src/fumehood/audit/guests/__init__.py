"""The programs that the audit runs inside a sandbox. They report, and never judge."""
