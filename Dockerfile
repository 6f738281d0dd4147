FROM python:3.12-slim

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir "/source[heic]"

# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 10001 encoderguard \
    && mkdir -p /data/encoder /data/keys /data/arbitrator /data/thief \
    && chown -R encoderguard /data

USER 10001
WORKDIR /data
CMD ["encoderguard", "--help"]
