FROM python:3.12-slim AS requirements

COPY pyproject.toml .
RUN python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*project['dependencies'], *project['optional-dependencies']['heic'], sep='\n')" \
    > requirements.txt

FROM python:3.12-slim

# This layer holds torch, and is built again only when the list of dependencies changes.
COPY --from=requirements requirements.txt .
RUN pip install --no-cache-dir --requirement requirements.txt

# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 10001 encoderguard \
    && mkdir -p /data/encoder /data/keys /data/registration /data/case /data/arbitrator \
        /data/customer /data/thief /data/console \
    && chown -R encoderguard /data

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --no-deps /source

# On a GPU torch would compile a few kernels as it runs, and this image has no C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
USER 10001
WORKDIR /data
CMD ["encoderguard", "--help"]
