"""What is read and written through GDAL: georeferencing, sidecar files and VRTs."""
