"""The second wall, which the kernel enforces. One mechanism a file, and no policy."""
