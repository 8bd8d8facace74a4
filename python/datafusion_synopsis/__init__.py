"""Replace a big table with a tiny model of it.

session = datafusion_synopsis.connect()
session.register("t", frame)
session.sql("SELECT * FROM cube_fit(t, [origin, hour], name => 'c')")
session.sql("SELECT origin, count(*) FROM c GROUP BY 1").to_pandas()
"""

from ._native import VERSION, Error
from ._results import Plot, Result
from ._session import Session, connect

__all__ = ["Error", "Plot", "Result", "Session", "connect"]
__version__ = VERSION
