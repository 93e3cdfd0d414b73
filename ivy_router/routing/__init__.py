"""Turns the owner's message into an ordered plan of models."""
