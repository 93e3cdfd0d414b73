"""A grammar of the owner's routing instructions, in English and French."""
