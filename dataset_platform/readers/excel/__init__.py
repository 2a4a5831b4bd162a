"""Excel and OpenDocument workbooks.

`reader.py` chooses the sheet, `workbook.py` reads its cells as text, and `sheets.py` finds the table in them.
`xlsx.py`, `xls.py`, `xlsb.py` and `ods.py` add what the workbook library does not tell about each format, and
`number_formats.py` pads codes with zeros.
"""
