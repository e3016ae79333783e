"""Station tables, in any logger's layout."""

from typing import Literal

# Where in its interval a row's time stamp lies.
Stamps = Literal["end", "start", "middle", "instant"]
