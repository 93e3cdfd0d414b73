"""Budgets, rate windows, labels, conversation records and the journal. None of them holds request content."""
