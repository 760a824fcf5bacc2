"""Coarsens a lazy xarray raster that has gaps, through `apply_ufunc`."""

import dask.array as da
import numpy as np
import xarray as xr

import numbapool

BLOCK = 4


def coarsened(array, dims):
    """Return the mean of each block along some dimensions, without its NaN."""
    result = xr.apply_ufunc(
        numbapool.avg_pool,
        array,
        # These are moved to the end, and change their lengths.
        input_core_dims=[dims],
        output_core_dims=[dims],
        exclude_dims=set(dims),
        kwargs={"window": BLOCK, "axes": range(-len(dims), 0), "nan_policy": "omit"},
        dask="allowed",
        keep_attrs=True,
    )
    return result.assign_coords({dim: numbapool.avg_pool(array[dim].data, BLOCK) for dim in dims})


def main():
    """Coarsen a year of made-up temperatures, and compare with xarray's own way."""
    values = da.random.default_rng(0).normal(15, 5, (12, 180, 360), chunks=(4, 50, 100))
    temperature = xr.DataArray(
        da.where(values > 10, values, np.nan),
        dims=("month", "lat", "lon"),
        coords={"lat": np.arange(-89.5, 90), "lon": np.arange(0.5, 360)},
        attrs={"units": "degC"},
        name="temperature",
    )
    coarse = coarsened(temperature, ["lat", "lon"])
    print(coarse)
    xr.testing.assert_allclose(coarse, temperature.coarsen(lat=BLOCK, lon=BLOCK).mean())
    print("\nIt equals xarray's coarsen().mean().")


if __name__ == "__main__":
    main()
