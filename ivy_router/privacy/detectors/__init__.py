"""Rule-based detectors, which find values to mask or assign a label to a text."""
