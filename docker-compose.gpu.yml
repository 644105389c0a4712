# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build
# Needs an NVIDIA driver and the NVIDIA Container Toolkit on the host.
x-gpu: &gpu
  build:
    args: {DEVICE: gpu}
  environment:
    NEXTPICK_DEVICE: cuda # an error, rather than the CPU in silence, if the GPU is not usable
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: 1, capabilities: [gpu]}

services:
  service: *gpu
  trainer: *gpu
