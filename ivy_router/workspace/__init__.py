"""Split the owner's Markdown files into labelled units, and select the units for each prompt."""
