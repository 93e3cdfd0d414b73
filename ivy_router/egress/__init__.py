"""The only code that opens a connection, downloads or starts a program."""
