"""The learned detector of private topics."""
