"""Excel and OpenDocument workbooks. `reader.py` chooses the sheet, and `sheets.py` reads its cells."""
