"""One module for each model API, and the code that they share."""
