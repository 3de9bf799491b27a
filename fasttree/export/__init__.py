"""What users make of a model: text, rules, pictures, charts and other formats."""
