"""The bundled model, which learnt from computed radiances of real GFS states."""
