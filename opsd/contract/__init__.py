"""What a pipeline must provide. No array library may be imported from here."""
