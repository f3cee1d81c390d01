"""Rankings for people to read. `html` and `figures` are imported by name, when they are needed."""

from optimizerbench.report.table import FORMATS, Number, Table, Value, columns
from optimizerbench.report.tables import TABLES, ranking_table, table_of

__all__ = ["FORMATS", "TABLES", "Number", "Table", "Value", "columns", "ranking_table", "table_of"]
