# For real data without a GPU. It trains small networks for longer, on a few thousand images.

iris_crop:
  allow_sample: true
  size: 256
  window_radii: 2.3

iris_prior:
  steps: 2000
  batch_size: 4
  lr: 0.005
  widths: [64, 64, 64, 32, 32]
  latent_size: 64
  mapping_layers: 2
  channels: 1
  mixing: 0.9
  r1: 10
  path_length: 2
  average_kimg: 0.5
  augment_kimg: 20
  kid_images: 128

iris_train:
  steps: 14000
  batch_size: 2
  lr: 0.0015
  optimizer: muon
  network: gformer
  widths: [32, 32, 64, 64, 32]
  heads: [1, 2]
  residual: true
  pretrained_prior: true
  transformer: true
  steering: split
  deconvolution: 64
  degradation: camera
  shift: 0.03
  schedule: cosine
  momentum: 0.9
  clip: 1
  average_decay: 0.997
  l1: 1
  sheet: 3
  pyramid: 0.01
  pyramid_steps: 500
  perceptual: 0
  style: 0
  vgg: vgg16.tv_in1k
  adversarial: 0
  r1: 10

iris_adapt:
  steps: 1500
  batch_size: 2
  lr: 0.0003
  capture_share: 0.5

iris_evaluate:
  degradation: paper
  frames: 200
  lpips_images: 100
  resamples: 1000

face_align:
  allow_sample: true

face_morphable:
  model: ict
  texture_faces: 2000

face_regressor:
  steps: 4000
  batch_size: 24
  lr: 0.002
  backbone: small
  input_size: 64
  render_size: 64
  rendered_share: 0.25
  jitter: 0.05
  clean_share: 0.3
  photometric: 1.92
  landmarks: 0.01
  coefficients: 0.001

face_priors:
  render_size: 64
  shots: 6

face_train:
  steps: 15000
  batch_size: 8
  lr: 0.002
  optimizer: muon
  schedule: cosine
  clip: 0
  loss: log_mse
  features: 0.4
  clean_share: 0.5
  shift: true
  network: sam3d
  with_prior: true
  width: 64
  condition_width: 32
  spatial_blocks: 1
  channel_blocks: 5
  upsampler: shuffle
  residual: true
  mirror_average: true

face_evaluate:
  faces: 300
  detect: true
  lpips_images: 300
  resamples: 1000
