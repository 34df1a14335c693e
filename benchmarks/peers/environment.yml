# The peers' own environment. vpdq builds from source: it needs cmake, pkg-config and FFmpeg's
# development packages.
channels: [conda-forge]
dependencies:
  - python=3.11
  - torchvision=*=cpu*
  - pip
  - pip: [av, imagededup, imagehash, pdqhash, timm, vpdq]
