"""From a product to the files that consumers get: NetCDF laid out for their tools, and the other outputs."""

from typing import Any

import numpy as np
import xarray as xr

from opsd.contract.scenes import SUSPECT
from opsd.formats.netcdf import CRS, STATION_NAME, to_bytes
from opsd.processing import make
from opsd.settings.base import Output, PipelineSettings, Publisher

_WGS84 = {
    "grid_mapping_name": "latitude_longitude",
    "long_name": "coordinate reference system",
    "semi_major_axis": 6378137.0,
    "inverse_flattening": 298.257223563,
    "longitude_of_prime_meridian": 0.0,
    "crs_wkt": (
        'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],PRIMEM["Greenwich",0],'
        'UNIT["degree",0.0174532925199433],AUTHORITY["EPSG","4326"]]'
    ),
}
_CONVENTIONS = "CF-1.11, ACDD-1.3"


def netcdf_of(product: xr.Dataset, settings: PipelineSettings, publisher: Publisher) -> bytes:
    """`from_bytes` gives the product back as it was, but for the attributes."""
    if "lat" not in product.coords:
        return to_bytes(product)
    file = _as_grid(product.copy()) if "lat" in product.dims else _as_station(product.copy())
    return to_bytes(file.assign_attrs(_discovery(file, publisher) | settings.attributes))


def wanted_outputs(product: xr.Dataset, settings: PipelineSettings) -> list[Output]:
    """GRIB has no flags, so it is not made of values that rest on a suspect image."""
    is_doubtful = SUSPECT in product.attrs and "forecast_run" not in product.attrs
    return [output for output in settings.outputs if not (is_doubtful and output == "grib2")]


def output_of(product: xr.Dataset, output: Output, publisher: Publisher) -> bytes:
    if output == "png":
        return make.draw(product)
    from opsd.formats.grib.writer import to_grib

    return to_grib(product, publisher.wmo_centre)


def _as_grid(product: xr.Dataset) -> xr.Dataset:
    file = product.expand_dims("time")
    file["time"].attrs = product["time"].attrs | {"axis": "T"}
    for variable in file.data_vars.variables.values():
        if "lat" in variable.dims:
            variable.attrs["grid_mapping"] = CRS
    return file.assign({CRS: ((), np.int32(0), _WGS84)}).assign_attrs(cdm_data_type="Grid")


def _as_station(file: xr.Dataset) -> xr.Dataset:
    """Without `crs`, which CDO drops from a point and then misses."""
    identity = {"long_name": "station", "cf_role": "timeseries_id"}
    file.coords[STATION_NAME] = (), np.bytes_(file.attrs["station"]), identity
    return file.assign_attrs(cdm_data_type="Station", featureType="timeSeries")


def _discovery(file: xr.Dataset, publisher: Publisher) -> dict[str, Any]:
    """ACDD's attributes. None is a time of writing, so the same product always gives the same bytes."""
    lat, lon = file.variables["lat"].values, file.variables["lon"].values
    times = file.variables["time_bounds" if "time_bounds" in file else "time"].values
    start, end = np.datetime_as_string([times.min(), times.max()], "s", "UTC").tolist()
    names = (variable.attrs.get("standard_name", "") for variable in file.data_vars.variables.values())
    quantities = dict.fromkeys(name for name in names if name and " " not in name and "flag" not in name)
    subject = "_".join(filter(None, (file.attrs.get(key) for key in ("pipeline", "station", "slot"))))
    area = f"latitude {lat.min():g} to {lat.max():g}, longitude {lon.min():g} to {lon.max():g}"
    site = {
        "institution": publisher.institution,
        "creator_name": publisher.institution,
        "creator_type": publisher.institution and "institution",
        "creator_email": publisher.contact,
        "creator_url": publisher.url,
        "publisher_name": publisher.institution,
        "publisher_email": publisher.contact,
        "publisher_url": publisher.url,
        "contact": publisher.contact,
    }
    return {
        "Conventions": _CONVENTIONS,
        "id": subject,
        "summary": f"{file.attrs['title']}; {area}; {start} to {end}.",
        "keywords": ", ".join(quantities),
        "keywords_vocabulary": "CF Standard Name Table",
        "geospatial_bounds_crs": "EPSG:4326",
        "geospatial_lat_min": lat.min(),
        "geospatial_lat_max": lat.max(),
        "geospatial_lon_min": lon.min(),
        "geospatial_lon_max": lon.max(),
        "time_coverage_start": start,
        "time_coverage_end": end,
        "time_coverage_resolution": "PT1H",
        **{name: value for name, value in site.items() if value},
    }
