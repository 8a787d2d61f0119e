"""R's formulas: parsing, term expansion, evaluation and design matrices."""
