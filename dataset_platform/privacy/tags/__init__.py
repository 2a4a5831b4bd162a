"""Tags that say what a column holds, such as `email` or `personal`.

`detection` suggests tags from a column's name (`names`) and from a sample of its values (`values`). `classification`
joins those with the declared and the inherited tags.
"""
