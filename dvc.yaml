# The stages that read users' files come first, so that a bad file shows before any training.
#
# cmd        `python -m` runs the code in the current folder. Under `dvc exp run --temp`, that is
#            the experiment's copy.
# deps       These are the stage's data, then every module that it imports. `make deps` rewrites
#            the modules, and a test compares them with the imports.
# meta.pool  This is the Prefect work pool that runs the stage. The default is cpu.
stages:
  sample:
    foreach:
      iris:
        shapes: biorestore/circles.py
        geometry: biorestore/iris/geometry.py
        variety: pipeline/iris/datasets/appearance.py
      face:
        shapes: models/face/mesh/morphable.py
        geometry: models/face/mesh
        variety: models/face/mesh/head.py
    do:
      cmd: python -m biorestore_cli stage sample@${key}
      params: ['sample_${key}']
      outs: ['data/sample/${key}']
      deps: [
        'pipeline/${key}/stages/sample.py', 'pipeline/${key}/params.py',
        'pipeline/${key}/datasets/synthetic.py', '${item.shapes}', '${item.geometry}',
        '${item.variety}',
        biorestore/atomic.py, biorestore/images/bit_depth.py, biorestore/images/decoding.py,
        biorestore/images/pixels.py, biorestore/images/record.py, pipeline/core/folders.py,
        pipeline/core/journal.py, pipeline/core/parallel.py, pipeline/core/params.py,
        pipeline/core/paths.py, pipeline/core/seeds.py, pipeline/core/stage.py,
        pipeline/data/size_limits.py, pipeline/data/sources.py, pipeline/data/zips.py]

  iris_crop:
    cmd: python -m biorestore_cli stage iris_crop
    params: [iris_crop]
    outs: [data/prepared/iris]
    deps: [
      '${iris_crop.source}',
      biorestore/atomic.py, biorestore/circles.py, biorestore/images/bit_depth.py,
      biorestore/images/decoding.py, biorestore/images/pixels.py, biorestore/images/record.py,
      biorestore/iris/circle_fitting.py, biorestore/iris/geometry.py,
      biorestore/iris/limbus_first.py, biorestore/iris/matchers/iris_code.py,
      biorestore/iris/matchers/pairwise.py, biorestore/iris/normalization.py,
      biorestore/iris/pupil_edge.py, biorestore/iris/pupil_first.py, biorestore/iris/quality.py,
      biorestore/iris/segmentation.py, biorestore/iris/segmentation_validation.py,
      pipeline/core/folders.py, pipeline/core/journal.py, pipeline/core/parallel.py,
      pipeline/core/params.py, pipeline/core/paths.py, pipeline/core/seeds.py,
      pipeline/core/stage.py, pipeline/data/listings.py, pipeline/data/manifest.py,
      pipeline/data/preparation.py, pipeline/data/scan.py, pipeline/data/shards.py,
      pipeline/data/size_limits.py, pipeline/data/sources.py, pipeline/data/splits.py,
      pipeline/data/text_files.py, pipeline/data/zips.py, pipeline/iris/datasets/duplicates.py,
      pipeline/iris/datasets/frames.py, pipeline/iris/datasets/leakage.py,
      pipeline/iris/datasets/readers.py, pipeline/iris/datasets/screening.py,
      pipeline/iris/params.py, pipeline/iris/stages/crop.py]

  capture_crop:
    cmd: python -m biorestore_cli stage capture_crop
    params: [iris_crop]
    outs: [data/prepared/captures]
    deps: [
      data/captures, data/prepared/iris,
      biorestore/atomic.py, biorestore/circles.py, biorestore/images/bit_depth.py,
      biorestore/images/decoding.py, biorestore/images/pixels.py, biorestore/images/record.py,
      biorestore/iris/circle_fitting.py, biorestore/iris/geometry.py,
      biorestore/iris/limbus_first.py, biorestore/iris/matchers/iris_code.py,
      biorestore/iris/matchers/pairwise.py, biorestore/iris/normalization.py,
      biorestore/iris/pupil_edge.py, biorestore/iris/pupil_first.py, biorestore/iris/quality.py,
      biorestore/iris/segmentation.py, biorestore/iris/segmentation_validation.py,
      pipeline/core/folders.py, pipeline/core/journal.py, pipeline/core/parallel.py,
      pipeline/core/params.py, pipeline/core/paths.py, pipeline/core/seeds.py,
      pipeline/core/stage.py, pipeline/data/listings.py, pipeline/data/manifest.py,
      pipeline/data/preparation.py, pipeline/data/scan.py, pipeline/data/shards.py,
      pipeline/data/size_limits.py, pipeline/data/sources.py, pipeline/data/splits.py,
      pipeline/data/text_files.py, pipeline/data/zips.py, pipeline/iris/datasets/duplicates.py,
      pipeline/iris/datasets/frames.py, pipeline/iris/datasets/leakage.py,
      pipeline/iris/datasets/readers.py, pipeline/iris/datasets/screening.py,
      pipeline/iris/params.py, pipeline/iris/stages/capture_crop.py]

  face_align:
    cmd: python -m biorestore_cli stage face_align
    params: [face_align]
    outs: [data/prepared/face]
    deps: [
      '${face_align.source}',
      biorestore/atomic.py, biorestore/downloads.py, biorestore/face/alignment.py,
      biorestore/face/detection.py, biorestore/images/bit_depth.py, biorestore/images/decoding.py,
      biorestore/images/pixels.py, biorestore/images/record.py, pipeline/core/folders.py,
      pipeline/core/journal.py, pipeline/core/parallel.py, pipeline/core/params.py,
      pipeline/core/paths.py, pipeline/core/seeds.py, pipeline/core/stage.py,
      pipeline/data/listings.py, pipeline/data/manifest.py, pipeline/data/preparation.py,
      pipeline/data/scan.py, pipeline/data/shards.py, pipeline/data/size_limits.py,
      pipeline/data/sources.py, pipeline/data/splits.py, pipeline/data/text_files.py,
      pipeline/data/zips.py, pipeline/face/datasets/aligning.py, pipeline/face/datasets/celeba.py,
      pipeline/face/datasets/landmarks.py, pipeline/face/datasets/readers.py,
      pipeline/face/params.py, pipeline/face/stages/align.py]

  face_morphable:
    cmd: python -m biorestore_cli stage face_morphable
    params: [face_morphable]
    outs: [weights/face_morphable.safetensors]
    deps: [
      data/prepared/face, '${face_morphable.folder}',
      biorestore/atomic.py, biorestore/downloads.py, biorestore/face/alignment.py,
      biorestore/images/pixels.py, models/face/mesh/coefficients.py, models/face/mesh/head.py,
      models/face/mesh/morphable.py, models/face/mesh/rasteriser.py, models/face/mesh/renderer.py,
      models/face/texture.py, pipeline/core/journal.py, pipeline/core/params.py,
      pipeline/core/paths.py, pipeline/core/stage.py, pipeline/data/manifest.py,
      pipeline/data/shards.py, pipeline/face/datasets/basel.py, pipeline/face/datasets/ict.py,
      pipeline/face/datasets/ict.sha256, pipeline/face/datasets/landmarks.py,
      pipeline/face/params.py, pipeline/face/stages/morphable.py, pipeline/training/tensors.py,
      pipeline/training/weights.py]

  iris_prior:
    cmd: python -m biorestore_cli stage iris_prior
    meta: {pool: gpu}
    params: [iris_prior]
    outs: [weights/iris_prior.safetensors, runs/iris_prior]
    deps: [
      data/prepared/iris,
      biorestore/atomic.py, biorestore/downloads.py, biorestore/images/pixels.py,
      models/imagenet.py, models/iris/augment.py, models/iris/layers.py, models/iris/losses.py,
      models/iris/second_order.py, models/iris/stylegan2.py, pipeline/core/hardware.py,
      pipeline/core/journal.py, pipeline/core/params.py, pipeline/core/paths.py,
      pipeline/core/seeds.py, pipeline/core/signals.py, pipeline/core/stage.py,
      pipeline/data/manifest.py, pipeline/data/shards.py, pipeline/iris/params.py,
      pipeline/iris/stages/prior.py, pipeline/iris/training/stylegan2.py, pipeline/metrics/kid.py,
      pipeline/training/backbones.py, pipeline/training/batches.py, pipeline/training/checkpoint.py,
      pipeline/training/compiler.py, pipeline/training/cuda_graphs.py, pipeline/training/device.py,
      pipeline/training/distributed.py, pipeline/training/loop.py, pipeline/training/meter.py,
      pipeline/training/optimizers.py, pipeline/training/step.py, pipeline/training/task.py,
      pipeline/training/tensors.py, pipeline/training/weights.py]

  iris_train:
    cmd: python -m biorestore_cli stage iris_train
    meta: {pool: gpu}
    params: [iris_train, iris_crop]
    outs: [weights/iris_train.safetensors, runs/iris_train]
    deps: [
      data/prepared/iris, weights/iris_prior.safetensors,
      biorestore/atomic.py, biorestore/circles.py, biorestore/downloads.py,
      biorestore/images/pixels.py, biorestore/iris/circle_fitting.py, biorestore/iris/geometry.py,
      biorestore/iris/limbus_first.py, biorestore/iris/matchers/iris_code.py,
      biorestore/iris/matchers/pairwise.py, biorestore/iris/normalization.py,
      biorestore/iris/pupil_edge.py, biorestore/iris/pupil_first.py,
      biorestore/iris/segmentation.py, biorestore/iris/segmentation_validation.py,
      models/architectures.py, models/imagenet.py, models/iris/baselines.py,
      models/iris/deconvolution.py, models/iris/gformer.py, models/iris/layers.py,
      models/iris/losses.py, models/iris/packing.py, models/iris/second_order.py,
      models/iris/stylegan2.py, models/iris/transformer.py, pipeline/core/hardware.py,
      pipeline/core/journal.py, pipeline/core/parallel.py, pipeline/core/params.py,
      pipeline/core/paths.py, pipeline/core/seeds.py, pipeline/core/signals.py,
      pipeline/core/stage.py, pipeline/data/camera.py, pipeline/data/manifest.py,
      pipeline/data/psf.py, pipeline/data/shards.py, pipeline/iris/cameras.py,
      pipeline/iris/datasets/frames.py, pipeline/iris/degradation.py, pipeline/iris/networks.py,
      pipeline/iris/params.py, pipeline/iris/stages/train.py, pipeline/iris/training/gformer.py,
      pipeline/iris/training/pairs.py, pipeline/iris/training/validation.py,
      pipeline/metrics/bootstrap.py, pipeline/metrics/psnr.py, pipeline/metrics/verification.py,
      pipeline/training/backbones.py, pipeline/training/batches.py, pipeline/training/checkpoint.py,
      pipeline/training/compiler.py, pipeline/training/cuda_graphs.py, pipeline/training/device.py,
      pipeline/training/distributed.py, pipeline/training/loop.py, pipeline/training/meter.py,
      pipeline/training/optimizers.py, pipeline/training/step.py, pipeline/training/task.py,
      pipeline/training/tensors.py, pipeline/training/weights.py]

  iris_adapt:
    cmd: python -m biorestore_cli stage iris_adapt
    meta: {pool: gpu}
    params: [iris_adapt, iris_train, iris_crop]
    outs: [weights/iris_adapt.safetensors, runs/iris_adapt]
    deps: [
      data/prepared/iris, data/prepared/captures, weights/iris_train.safetensors,
      biorestore/atomic.py, biorestore/circles.py, biorestore/downloads.py,
      biorestore/images/bit_depth.py, biorestore/images/decoding.py, biorestore/images/pixels.py,
      biorestore/images/record.py, biorestore/images/upscaling.py,
      biorestore/iris/circle_fitting.py, biorestore/iris/equalization.py,
      biorestore/iris/geometry.py, biorestore/iris/limbus_first.py,
      biorestore/iris/matchers/iris_code.py, biorestore/iris/matchers/pairwise.py,
      biorestore/iris/normalization.py, biorestore/iris/pupil_edge.py,
      biorestore/iris/pupil_first.py, biorestore/iris/quality.py, biorestore/iris/restoration.py,
      biorestore/iris/segmentation.py, biorestore/iris/segmentation_validation.py,
      biorestore/model_info.py, biorestore/result.py, models/architectures.py, models/imagenet.py,
      models/iris/baselines.py, models/iris/deconvolution.py, models/iris/gformer.py,
      models/iris/layers.py, models/iris/losses.py, models/iris/packing.py,
      models/iris/second_order.py, models/iris/stylegan2.py, models/iris/transformer.py,
      pipeline/core/hardware.py, pipeline/core/journal.py, pipeline/core/parallel.py,
      pipeline/core/params.py, pipeline/core/paths.py, pipeline/core/seeds.py,
      pipeline/core/signals.py, pipeline/core/stage.py, pipeline/data/camera.py,
      pipeline/data/manifest.py, pipeline/data/psf.py, pipeline/data/shards.py,
      pipeline/iris/calibration/limits.py, pipeline/iris/calibration/threshold.py,
      pipeline/iris/cameras.py, pipeline/iris/datasets/frames.py, pipeline/iris/degradation.py,
      pipeline/iris/inference.py, pipeline/iris/networks.py, pipeline/iris/params.py,
      pipeline/iris/stages/adapt.py, pipeline/iris/training/gformer.py,
      pipeline/iris/training/pairs.py, pipeline/iris/training/validation.py,
      pipeline/metrics/bootstrap.py, pipeline/metrics/psnr.py, pipeline/metrics/verification.py,
      pipeline/training/backbones.py, pipeline/training/batches.py, pipeline/training/checkpoint.py,
      pipeline/training/compiler.py, pipeline/training/cuda_graphs.py, pipeline/training/device.py,
      pipeline/training/distributed.py, pipeline/training/loop.py, pipeline/training/meter.py,
      pipeline/training/model_file.py, pipeline/training/optimizers.py, pipeline/training/step.py,
      pipeline/training/task.py, pipeline/training/tensors.py, pipeline/training/weights.py]

  iris_evaluate:
    cmd: python -m biorestore_cli stage iris_evaluate
    meta: {pool: gpu}
    params: [iris_evaluate, iris_crop, own_matcher]
    outs: [reports/iris, runs/iris_evaluate]
    deps: [
      data/prepared/iris, 'weights/${iris_evaluate.model}.safetensors',
      biorestore/atomic.py, biorestore/circles.py, biorestore/downloads.py,
      biorestore/images/bit_depth.py, biorestore/images/decoding.py, biorestore/images/pixels.py,
      biorestore/images/record.py, biorestore/images/upscaling.py,
      biorestore/iris/circle_fitting.py, biorestore/iris/equalization.py,
      biorestore/iris/geometry.py, biorestore/iris/limbus_first.py,
      biorestore/iris/matchers/gradients.py, biorestore/iris/matchers/iris_code.py,
      biorestore/iris/matchers/pairwise.py, biorestore/iris/normalization.py,
      biorestore/iris/pupil_edge.py, biorestore/iris/pupil_first.py, biorestore/iris/quality.py,
      biorestore/iris/restoration.py, biorestore/iris/segmentation.py,
      biorestore/iris/segmentation_validation.py, biorestore/model_info.py, biorestore/result.py,
      models/architectures.py, models/iris/baselines.py, models/iris/deconvolution.py,
      models/iris/gformer.py, models/iris/layers.py, models/iris/packing.py,
      models/iris/second_order.py, models/iris/stylegan2.py, models/iris/transformer.py,
      pipeline/core/hardware.py, pipeline/core/journal.py, pipeline/core/parallel.py,
      pipeline/core/params.py, pipeline/core/paths.py, pipeline/core/seeds.py,
      pipeline/core/stage.py, pipeline/data/camera.py, pipeline/data/manifest.py,
      pipeline/data/psf.py, pipeline/data/shards.py, pipeline/data/splits.py,
      pipeline/iris/calibration/threshold.py, pipeline/iris/cameras.py,
      pipeline/iris/datasets/frames.py, pipeline/iris/degradation.py,
      pipeline/iris/evaluation/audit.py, pipeline/iris/evaluation/charts.py,
      pipeline/iris/evaluation/external_matcher.py, pipeline/iris/evaluation/frames.py,
      pipeline/iris/evaluation/frames_report.py, pipeline/iris/evaluation/matchers.py,
      pipeline/iris/evaluation/recognition.py, pipeline/iris/evaluation/report.py,
      pipeline/iris/evaluation/trials.py, pipeline/iris/inference.py, pipeline/iris/networks.py,
      pipeline/iris/params.py, pipeline/iris/stages/evaluate.py, pipeline/metrics/bootstrap.py,
      pipeline/metrics/full_reference.py, pipeline/metrics/matcher_command.py,
      pipeline/metrics/psnr.py, pipeline/metrics/report.html, pipeline/metrics/report.py,
      pipeline/metrics/results.py, pipeline/metrics/tables.py, pipeline/metrics/verification.py,
      pipeline/training/backbones.py, pipeline/training/cuda_graphs.py, pipeline/training/device.py,
      pipeline/training/model_file.py, pipeline/training/tensors.py, pipeline/training/weights.py]

  face_regressor:
    cmd: python -m biorestore_cli stage face_regressor
    meta: {pool: gpu}
    params: [face_regressor]
    outs: [weights/face_regressor.safetensors, runs/face_regressor]
    deps: [
      data/prepared/face, weights/face_morphable.safetensors,
      biorestore/atomic.py, biorestore/downloads.py, biorestore/face/alignment.py,
      biorestore/images/pixels.py, models/face/mesh/coefficients.py, models/face/mesh/morphable.py,
      models/face/mesh/rasteriser.py, models/face/mesh/renderer.py, models/face/regressor.py,
      models/face/texture.py, pipeline/core/hardware.py, pipeline/core/journal.py,
      pipeline/core/params.py, pipeline/core/paths.py, pipeline/core/seeds.py,
      pipeline/core/signals.py, pipeline/core/stage.py, pipeline/data/camera.py,
      pipeline/data/manifest.py, pipeline/data/psf.py, pipeline/data/shards.py,
      pipeline/face/cameras.py, pipeline/face/datasets/landmarks.py, pipeline/face/params.py,
      pipeline/face/stages/regressor.py, pipeline/face/training/regressor.py,
      pipeline/training/backbones.py, pipeline/training/batches.py, pipeline/training/checkpoint.py,
      pipeline/training/compiler.py, pipeline/training/cuda_graphs.py, pipeline/training/device.py,
      pipeline/training/distributed.py, pipeline/training/loop.py, pipeline/training/meter.py,
      pipeline/training/optimizers.py, pipeline/training/step.py, pipeline/training/task.py,
      pipeline/training/tensors.py, pipeline/training/weights.py]

  face_priors:
    cmd: python -m biorestore_cli stage face_priors
    meta: {pool: gpu}
    params: [face_priors]
    outs: [data/prepared/priors]
    deps: [
      data/prepared/face, weights/face_morphable.safetensors, weights/face_regressor.safetensors,
      biorestore/atomic.py, biorestore/face/alignment.py, biorestore/images/pixels.py,
      models/architectures.py, models/face/baselines.py, models/face/mesh/coefficients.py,
      models/face/mesh/morphable.py, models/face/mesh/rasteriser.py, models/face/mesh/renderer.py,
      models/face/regressor.py, models/face/sam3d.py, models/face/super_resolution.py,
      pipeline/core/hardware.py, pipeline/core/journal.py, pipeline/core/params.py,
      pipeline/core/paths.py, pipeline/core/seeds.py, pipeline/core/stage.py,
      pipeline/data/camera.py, pipeline/data/manifest.py, pipeline/data/psf.py,
      pipeline/data/shards.py, pipeline/data/splits.py, pipeline/face/cameras.py,
      pipeline/face/datasets/prior_shards.py, pipeline/face/params.py, pipeline/face/priors.py,
      pipeline/face/stages/priors.py, pipeline/training/device.py, pipeline/training/task.py,
      pipeline/training/tensors.py, pipeline/training/weights.py]

  face_train:
    foreach: [4, 8]
    do:
      cmd: python -m biorestore_cli stage face_train@${item}
      meta: {pool: gpu}
      params: [face_train, face_priors]
      outs: ['weights/face_train_x${item}.safetensors', 'runs/face_train_x${item}']
      deps: [
        data/prepared/priors, weights/face_morphable.safetensors,
        weights/face_regressor.safetensors,
        biorestore/atomic.py, biorestore/downloads.py, biorestore/face/alignment.py,
        biorestore/images/pixels.py, models/architectures.py, models/face/baselines.py,
        models/face/feature_loss.py, models/face/mesh/coefficients.py,
        models/face/mesh/morphable.py, models/face/mesh/rasteriser.py, models/face/mesh/renderer.py,
        models/face/regressor.py, models/face/sam3d.py, models/face/super_resolution.py,
        models/imagenet.py, pipeline/core/hardware.py, pipeline/core/journal.py,
        pipeline/core/params.py, pipeline/core/paths.py, pipeline/core/seeds.py,
        pipeline/core/signals.py, pipeline/core/stage.py, pipeline/data/camera.py,
        pipeline/data/manifest.py, pipeline/data/psf.py, pipeline/data/shards.py,
        pipeline/face/cameras.py, pipeline/face/datasets/prior_shards.py, pipeline/face/params.py,
        pipeline/face/priors.py, pipeline/face/stages/train.py, pipeline/face/training/examples.py,
        pipeline/face/training/sam3d.py, pipeline/metrics/psnr.py, pipeline/training/backbones.py,
        pipeline/training/batches.py, pipeline/training/checkpoint.py,
        pipeline/training/compiler.py, pipeline/training/cuda_graphs.py,
        pipeline/training/device.py, pipeline/training/distributed.py, pipeline/training/loop.py,
        pipeline/training/meter.py, pipeline/training/optimizers.py, pipeline/training/step.py,
        pipeline/training/task.py, pipeline/training/tensors.py, pipeline/training/weights.py]

  face_evaluate:
    cmd: python -m biorestore_cli stage face_evaluate
    meta: {pool: gpu}
    params: [face_evaluate]
    outs: [reports/face, runs/face_evaluate]
    deps: [
      data/prepared/priors, weights/face_train_x4.safetensors, weights/face_train_x8.safetensors,
      biorestore/atomic.py, biorestore/circles.py, biorestore/downloads.py,
      biorestore/face/alignment.py, biorestore/face/detection.py, biorestore/face/embedding.py,
      biorestore/face/restoration.py, biorestore/images/bit_depth.py, biorestore/images/decoding.py,
      biorestore/images/pixels.py, biorestore/images/record.py, biorestore/images/upscaling.py,
      biorestore/model_info.py, biorestore/result.py, models/architectures.py,
      models/face/baselines.py, models/face/mesh/coefficients.py, models/face/mesh/morphable.py,
      models/face/mesh/rasteriser.py, models/face/mesh/renderer.py, models/face/regressor.py,
      models/face/sam3d.py, models/face/super_resolution.py, pipeline/core/hardware.py,
      pipeline/core/journal.py, pipeline/core/parallel.py, pipeline/core/params.py,
      pipeline/core/paths.py, pipeline/core/seeds.py, pipeline/core/stage.py,
      pipeline/data/camera.py, pipeline/data/manifest.py, pipeline/data/psf.py,
      pipeline/data/shards.py, pipeline/data/splits.py, pipeline/face/cameras.py,
      pipeline/face/datasets/landmarks.py, pipeline/face/datasets/prior_shards.py,
      pipeline/face/evaluation/conditions.py, pipeline/face/evaluation/conditions_report.py,
      pipeline/face/evaluation/identity.py, pipeline/face/evaluation/recognizers.py,
      pipeline/face/evaluation/report.py, pipeline/face/evaluation/skin_tone.py,
      pipeline/face/inference.py, pipeline/face/params.py, pipeline/face/stages/evaluate.py,
      pipeline/metrics/bootstrap.py, pipeline/metrics/full_reference.py,
      pipeline/metrics/matcher_command.py, pipeline/metrics/psnr.py, pipeline/metrics/report.html,
      pipeline/metrics/report.py, pipeline/metrics/results.py, pipeline/metrics/tables.py,
      pipeline/metrics/verification.py, pipeline/training/backbones.py, pipeline/training/device.py,
      pipeline/training/model_file.py, pipeline/training/task.py, pipeline/training/tensors.py,
      pipeline/training/weights.py]

# DVC's tables have a column for each metric. The metrics.json beside each file has hundreds.
metrics:
  - reports/iris/headline.json
  - reports/face/headline.json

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
