"""Rankings for people to read. `html` and `figures` are imported by name, when they are needed."""

from optimizerbench.report.table import FORMATS, Amount, Table, Value, columns
from optimizerbench.report.tables import TABLES, table_of

__all__ = ["FORMATS", "TABLES", "Amount", "Table", "Value", "columns", "table_of"]
