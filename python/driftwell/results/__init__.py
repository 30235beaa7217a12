"""What the library's calls return: plain arrays, with conversions and plots that load on demand."""
