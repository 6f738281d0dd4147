# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  bootstrap: *gpu
  register: *gpu
  service: *gpu
  arbitrator: *gpu
  worker: *gpu
  thief: *gpu
