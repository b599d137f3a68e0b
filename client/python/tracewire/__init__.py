"""Call Python and C++ on a Linux board, and get the real error back."""

__version__ = "0.1.0"
