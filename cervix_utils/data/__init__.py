"""Data sets: finding, downloading, decoding and splitting cells."""
