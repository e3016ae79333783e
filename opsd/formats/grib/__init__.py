"""GRIB 1 and 2. Only `messages` and `writer` import ecCodes, and with it an array library."""
