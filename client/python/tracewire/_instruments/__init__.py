"""The instruments that come with the client. A worker has its own of the same names."""
