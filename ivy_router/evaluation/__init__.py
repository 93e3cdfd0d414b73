"""Measurement on labelled examples, and replay of the regression set. Nothing is sent or recorded."""
