# A stage's `deps` are its data, then every module that it imports. `make deps` rewrites the
# modules, and a test holds them against the imports. `python -m` runs the code in the current
# folder, which under `dvc exp run --temp` is the experiment's copy. `meta.pool` is the Prefect work
# pool that runs a stage; the default is cpu. The stages that read users' files come first, so that a
# fault in those shows before any training.
stages:
  sample:
    foreach:
      iris:
        drawing: pipeline/iris/procedural.py
        geometry: pipeline/iris/geometry.py
      face:
        drawing: pipeline/face/portraits.py
        geometry: models/face/mesh
    do:
      cmd: python -m biorestore stage sample@${key}
      params: ['sample_${key}']
      outs: ['data/sample/${key}']
      deps: [
        'pipeline/${key}/sample.py', 'pipeline/${key}/params.py', '${item.drawing}',
        '${item.geometry}',
        pipeline/atomic.py, pipeline/data/images.py, pipeline/data/limits.py,
        pipeline/data/sources.py, pipeline/data/zips.py, pipeline/folders.py, pipeline/journal.py,
        pipeline/parallel.py, pipeline/params.py, pipeline/paths.py, pipeline/seeds.py,
        pipeline/stage.py]

  iris_crop:
    cmd: python -m biorestore stage iris_crop
    params: [iris_crop]
    outs: [data/prepared/iris]
    deps: [
      '${iris_crop.source}',
      pipeline/atomic.py, pipeline/data/depth.py, pipeline/data/images.py, pipeline/data/limits.py,
      pipeline/data/manifest.py, pipeline/data/people.py, pipeline/data/pictures.py,
      pipeline/data/preparing.py, pipeline/data/shards.py, pipeline/data/sources.py,
      pipeline/data/splits.py, pipeline/data/survey.py, pipeline/data/synthesis.py,
      pipeline/data/tables.py, pipeline/data/zips.py, pipeline/folders.py, pipeline/iris/crop.py,
      pipeline/iris/duplicates.py, pipeline/iris/geometry.py, pipeline/iris/leakage.py,
      pipeline/iris/locate.py, pipeline/iris/matcher.py, pipeline/iris/pairwise.py,
      pipeline/iris/params.py, pipeline/iris/quality.py, pipeline/iris/readers.py,
      pipeline/iris/screen.py, pipeline/iris/unwrap.py, pipeline/journal.py, pipeline/parallel.py,
      pipeline/params.py, pipeline/paths.py, pipeline/seeds.py, pipeline/stage.py]

  capture_crop:
    cmd: python -m biorestore stage capture_crop
    params: [iris_crop]
    outs: [data/prepared/captures]
    deps: [
      data/captures, data/prepared/iris,
      pipeline/atomic.py, pipeline/data/depth.py, pipeline/data/images.py, pipeline/data/limits.py,
      pipeline/data/manifest.py, pipeline/data/people.py, pipeline/data/pictures.py,
      pipeline/data/preparing.py, pipeline/data/shards.py, pipeline/data/sources.py,
      pipeline/data/splits.py, pipeline/data/survey.py, pipeline/data/synthesis.py,
      pipeline/data/tables.py, pipeline/data/zips.py, pipeline/folders.py,
      pipeline/iris/capture_crop.py, pipeline/iris/duplicates.py, pipeline/iris/geometry.py,
      pipeline/iris/leakage.py, pipeline/iris/locate.py, pipeline/iris/matcher.py,
      pipeline/iris/pairwise.py, pipeline/iris/params.py, pipeline/iris/quality.py,
      pipeline/iris/readers.py, pipeline/iris/screen.py, pipeline/iris/unwrap.py,
      pipeline/journal.py, pipeline/parallel.py, pipeline/params.py, pipeline/paths.py,
      pipeline/seeds.py, pipeline/stage.py]

  face_align:
    cmd: python -m biorestore stage face_align
    params: [face_align]
    outs: [data/prepared/face]
    deps: [
      '${face_align.source}',
      pipeline/atomic.py, pipeline/data/depth.py, pipeline/data/images.py, pipeline/data/limits.py,
      pipeline/data/manifest.py, pipeline/data/people.py, pipeline/data/pictures.py,
      pipeline/data/preparing.py, pipeline/data/shards.py, pipeline/data/sources.py,
      pipeline/data/splits.py, pipeline/data/survey.py, pipeline/data/synthesis.py,
      pipeline/data/tables.py, pipeline/data/zips.py, pipeline/downloads.py, pipeline/face/align.py,
      pipeline/face/celeba.py, pipeline/face/detect.py, pipeline/face/landmarks.py,
      pipeline/face/params.py, pipeline/face/readers.py, pipeline/face/window.py,
      pipeline/folders.py, pipeline/journal.py, pipeline/parallel.py, pipeline/params.py,
      pipeline/paths.py, pipeline/seeds.py, pipeline/stage.py]

  face_morphable:
    cmd: python -m biorestore stage face_morphable
    params: [face_morphable]
    outs: [weights/face_morphable.safetensors]
    deps: [
      data/prepared/face, '${face_morphable.folder}',
      models/face/mesh/coefficients.py, models/face/mesh/head.py, models/face/mesh/morphable.py,
      models/face/mesh/rasteriser.py, models/face/mesh/renderer.py, models/face/texture.py,
      pipeline/atomic.py, pipeline/data/images.py, pipeline/data/manifest.py,
      pipeline/data/shards.py, pipeline/data/tensors.py, pipeline/downloads.py,
      pipeline/face/basel.py, pipeline/face/ict.py, pipeline/face/ict.sha256,
      pipeline/face/landmarks.py, pipeline/face/morphable.py, pipeline/face/params.py,
      pipeline/journal.py, pipeline/params.py, pipeline/paths.py, pipeline/stage.py,
      pipeline/training/weights.py]

  iris_prior:
    cmd: python -m biorestore stage iris_prior
    meta: {pool: gpu}
    params: [iris_prior]
    outs: [weights/iris_prior.safetensors, runs/iris_prior]
    deps: [
      data/prepared/iris,
      models/iris/augment.py, models/iris/layers.py, models/iris/losses.py,
      models/iris/stylegan2.py, pipeline/atomic.py, pipeline/backbones.py, pipeline/data/images.py,
      pipeline/data/manifest.py, pipeline/data/shards.py, pipeline/data/tensors.py,
      pipeline/downloads.py, pipeline/iris/examples.py, pipeline/iris/kid.py,
      pipeline/iris/params.py, pipeline/iris/prior.py, pipeline/journal.py, pipeline/params.py,
      pipeline/paths.py, pipeline/seeds.py, pipeline/stage.py, pipeline/stopping.py,
      pipeline/training/batches.py, pipeline/training/checkpoint.py, pipeline/training/device.py,
      pipeline/training/loop.py, pipeline/training/meter.py, pipeline/training/ranks.py,
      pipeline/training/task.py, pipeline/training/weights.py]

  iris_train:
    cmd: python -m biorestore stage iris_train
    meta: {pool: gpu}
    params: [iris_train]
    outs: [weights/iris_train.safetensors, runs/iris_train]
    deps: [
      data/prepared/iris, weights/iris_prior.safetensors,
      models/iris/baselines.py, models/iris/edsr.py, models/iris/gformer.py, models/iris/layers.py,
      models/iris/losses.py, models/iris/packing.py, models/iris/stylegan2.py,
      models/iris/transformer.py, models/library.py, pipeline/atomic.py, pipeline/backbones.py,
      pipeline/data/images.py, pipeline/data/manifest.py, pipeline/data/shards.py,
      pipeline/data/tensors.py, pipeline/downloads.py, pipeline/evaluation/psnr.py,
      pipeline/iris/degrade.py, pipeline/iris/examples.py, pipeline/iris/geometry.py,
      pipeline/iris/gformer_task.py, pipeline/iris/locate.py, pipeline/iris/networks.py,
      pipeline/iris/pairs.py, pipeline/iris/params.py, pipeline/iris/train.py,
      pipeline/iris/unwrap.py, pipeline/journal.py, pipeline/params.py, pipeline/paths.py,
      pipeline/seeds.py, pipeline/stage.py, pipeline/stopping.py, pipeline/training/batches.py,
      pipeline/training/checkpoint.py, pipeline/training/device.py, pipeline/training/loop.py,
      pipeline/training/meter.py, pipeline/training/muon.py, pipeline/training/ranks.py,
      pipeline/training/task.py, pipeline/training/weights.py]

  iris_adapt:
    cmd: python -m biorestore stage iris_adapt
    meta: {pool: gpu}
    params: [iris_adapt, iris_train, iris_crop]
    outs: [weights/iris_adapt.safetensors, runs/iris_adapt]
    deps: [
      data/prepared/iris, data/prepared/captures, weights/iris_train.safetensors,
      models/iris/baselines.py, models/iris/edsr.py, models/iris/gformer.py, models/iris/layers.py,
      models/iris/losses.py, models/iris/packing.py, models/iris/stylegan2.py,
      models/iris/transformer.py, models/library.py, pipeline/atomic.py, pipeline/backbones.py,
      pipeline/data/images.py, pipeline/data/manifest.py, pipeline/data/shards.py,
      pipeline/data/tensors.py, pipeline/downloads.py, pipeline/evaluation/intervals.py,
      pipeline/evaluation/psnr.py, pipeline/evaluation/verification.py, pipeline/iris/adapt.py,
      pipeline/iris/calibrate.py, pipeline/iris/degrade.py, pipeline/iris/examples.py,
      pipeline/iris/geometry.py, pipeline/iris/gformer_task.py, pipeline/iris/inference.py,
      pipeline/iris/likeness.py, pipeline/iris/limits.py, pipeline/iris/locate.py,
      pipeline/iris/matcher.py, pipeline/iris/networks.py, pipeline/iris/pairs.py,
      pipeline/iris/pairwise.py, pipeline/iris/params.py, pipeline/iris/pattern.py,
      pipeline/iris/selection.py, pipeline/iris/threshold.py, pipeline/iris/unwrap.py,
      pipeline/journal.py, pipeline/parallel.py, pipeline/params.py, pipeline/paths.py,
      pipeline/seeds.py, pipeline/stage.py, pipeline/stopping.py, pipeline/training/batches.py,
      pipeline/training/checkpoint.py, pipeline/training/device.py, pipeline/training/loop.py,
      pipeline/training/meter.py, pipeline/training/muon.py, pipeline/training/ranks.py,
      pipeline/training/task.py, pipeline/training/weights.py]

  iris_evaluate:
    cmd: python -m biorestore stage iris_evaluate
    meta: {pool: gpu}
    params: [iris_evaluate, own_matcher]
    outs: [reports/iris, runs/iris_evaluate]
    deps: [
      data/prepared/iris, 'weights/${iris_evaluate.model}.safetensors',
      models/iris/baselines.py, models/iris/edsr.py, models/iris/gformer.py, models/iris/layers.py,
      models/iris/packing.py, models/iris/stylegan2.py, models/iris/transformer.py,
      models/library.py, pipeline/atomic.py, pipeline/backbones.py, pipeline/data/images.py,
      pipeline/data/manifest.py, pipeline/data/shards.py, pipeline/data/splits.py,
      pipeline/data/tensors.py, pipeline/downloads.py, pipeline/evaluation/fidelity.py,
      pipeline/evaluation/intervals.py, pipeline/evaluation/psnr.py,
      pipeline/evaluation/report.html, pipeline/evaluation/report.py,
      pipeline/evaluation/verification.py, pipeline/iris/audit.py, pipeline/iris/charts.py,
      pipeline/iris/degrade.py, pipeline/iris/evaluate.py, pipeline/iris/examples.py,
      pipeline/iris/findings.py, pipeline/iris/geometry.py, pipeline/iris/gradients.py,
      pipeline/iris/inference.py, pipeline/iris/locate.py, pipeline/iris/matcher.py,
      pipeline/iris/networks.py, pipeline/iris/own_matcher.py, pipeline/iris/pairwise.py,
      pipeline/iris/panel.py, pipeline/iris/params.py, pipeline/iris/report.py,
      pipeline/iris/selection.py, pipeline/iris/threshold.py, pipeline/iris/trials.py,
      pipeline/iris/unwrap.py, pipeline/journal.py, pipeline/parallel.py, pipeline/params.py,
      pipeline/paths.py, pipeline/seeds.py, pipeline/stage.py, pipeline/training/device.py,
      pipeline/training/weights.py]

  face_regressor:
    cmd: python -m biorestore stage face_regressor
    meta: {pool: gpu}
    params: [face_regressor]
    outs: [weights/face_regressor.safetensors, runs/face_regressor]
    deps: [
      data/prepared/face, weights/face_morphable.safetensors,
      models/face/mesh/coefficients.py, models/face/mesh/morphable.py,
      models/face/mesh/rasteriser.py, models/face/mesh/renderer.py, models/face/regressor.py,
      models/face/texture.py, pipeline/atomic.py, pipeline/backbones.py, pipeline/data/images.py,
      pipeline/data/manifest.py, pipeline/data/shards.py, pipeline/data/tensors.py,
      pipeline/downloads.py, pipeline/face/landmarks.py, pipeline/face/params.py,
      pipeline/face/regressor.py, pipeline/journal.py, pipeline/params.py, pipeline/paths.py,
      pipeline/seeds.py, pipeline/stage.py, pipeline/stopping.py, pipeline/training/batches.py,
      pipeline/training/checkpoint.py, pipeline/training/device.py, pipeline/training/loop.py,
      pipeline/training/meter.py, pipeline/training/ranks.py, pipeline/training/task.py,
      pipeline/training/weights.py]

  face_priors:
    cmd: python -m biorestore stage face_priors
    meta: {pool: gpu}
    params: [face_priors]
    outs: [data/prepared/priors]
    deps: [
      data/prepared/face, weights/face_morphable.safetensors, weights/face_regressor.safetensors,
      models/face/baselines.py, models/face/enlarger.py, models/face/mesh/coefficients.py,
      models/face/mesh/morphable.py, models/face/mesh/rasteriser.py, models/face/mesh/renderer.py,
      models/face/regressor.py, models/face/sam3d.py, models/library.py, pipeline/atomic.py,
      pipeline/data/images.py, pipeline/data/manifest.py, pipeline/data/shards.py,
      pipeline/data/splits.py, pipeline/data/tensors.py, pipeline/face/params.py,
      pipeline/face/prior_shards.py, pipeline/face/priors.py, pipeline/journal.py,
      pipeline/params.py, pipeline/paths.py, pipeline/seeds.py, pipeline/stage.py,
      pipeline/training/device.py, pipeline/training/task.py, pipeline/training/weights.py]

  face_train:
    foreach: [4, 8]
    do:
      cmd: python -m biorestore stage face_train@${item}
      meta: {pool: gpu}
      params: [face_train, face_priors]
      outs: ['weights/face_train_x${item}.safetensors', 'runs/face_train_x${item}']
      deps: [
        data/prepared/priors, weights/face_morphable.safetensors,
        weights/face_regressor.safetensors,
        models/face/baselines.py, models/face/enlarger.py, models/face/mesh/coefficients.py,
        models/face/mesh/morphable.py, models/face/mesh/rasteriser.py, models/face/mesh/renderer.py,
        models/face/regressor.py, models/face/sam3d.py, models/library.py, pipeline/atomic.py,
        pipeline/data/images.py, pipeline/data/manifest.py, pipeline/data/shards.py,
        pipeline/data/splits.py, pipeline/data/tensors.py, pipeline/evaluation/psnr.py,
        pipeline/face/params.py, pipeline/face/prior_shards.py, pipeline/face/priors.py,
        pipeline/face/train.py, pipeline/journal.py, pipeline/params.py, pipeline/paths.py,
        pipeline/seeds.py, pipeline/stage.py, pipeline/stopping.py, pipeline/training/batches.py,
        pipeline/training/checkpoint.py, pipeline/training/device.py, pipeline/training/loop.py,
        pipeline/training/meter.py, pipeline/training/muon.py, pipeline/training/ranks.py,
        pipeline/training/task.py, pipeline/training/weights.py]

  face_evaluate:
    cmd: python -m biorestore stage face_evaluate
    meta: {pool: gpu}
    params: [face_evaluate]
    outs: [reports/face, runs/face_evaluate]
    deps: [
      data/prepared/priors, weights/face_train_x4.safetensors, weights/face_train_x8.safetensors,
      models/face/baselines.py, models/face/enlarger.py, models/face/mesh/coefficients.py,
      models/face/mesh/morphable.py, models/face/mesh/rasteriser.py, models/face/mesh/renderer.py,
      models/face/regressor.py, models/face/sam3d.py, models/library.py, pipeline/atomic.py,
      pipeline/backbones.py, pipeline/data/images.py, pipeline/data/manifest.py,
      pipeline/data/shards.py, pipeline/data/splits.py, pipeline/data/tensors.py,
      pipeline/downloads.py, pipeline/evaluation/fidelity.py, pipeline/evaluation/intervals.py,
      pipeline/evaluation/psnr.py, pipeline/evaluation/report.html, pipeline/evaluation/report.py,
      pipeline/face/evaluate.py, pipeline/face/params.py, pipeline/face/prior_shards.py,
      pipeline/face/report.py, pipeline/journal.py, pipeline/params.py, pipeline/paths.py,
      pipeline/seeds.py, pipeline/stage.py, pipeline/training/device.py, pipeline/training/task.py,
      pipeline/training/weights.py]

metrics:
  - reports/iris/metrics.json
  - reports/face/metrics.json

plots:
  - Iris DET curve:
      x: log10_far
      y: {reports/iris/det.csv: [clean, degraded, restored]}
      x_label: log10 of the false-accept rate
      y_label: false-reject rate
  - Gformer loss:
      x: step
      y: {runs/iris_train/curves.csv: loss/l1}
  - Face gain over bicubic:
      x: percentile
      y: {reports/face/gains.csv: [x4, x8]}
      y_label: PSNR gain, dB
  - SAM3D loss:
      x: step
      y: {runs/face_train_x4/curves.csv: loss/mse, runs/face_train_x8/curves.csv: loss/mse}
