"""The programs that run inside the sandbox under test. The host only reads them as text."""
