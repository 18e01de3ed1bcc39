"""The table of column types. A new type is one file and one entry here."""

from typing import Annotated

from pydantic import Field

from probserve_server.models.mixture.columns.category import Category
from probserve_server.models.mixture.columns.count import Count
from probserve_server.models.mixture.columns.positive import Positive
from probserve_server.models.mixture.columns.power import Power
from probserve_server.models.mixture.columns.real import Real
from probserve_server.models.mixture.columns.time import Time
from probserve_server.models.mixture.columns.zero_inflated import ZeroInflated

ColumnType = Annotated[
    Real | Positive | Count | ZeroInflated | Category | Time | Power, Field(discriminator="type")
]
