"""GRIB 1 and 2. Only `messages` imports ecCodes, and with it an array library."""
