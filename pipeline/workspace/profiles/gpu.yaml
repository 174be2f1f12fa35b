# For production. It trains the authors' full-size networks, with the changes that
# docs/researcher/papers.md lists.

iris_crop:
  allow_sample: false
  size: 256
  window_radii: 2.3

iris_prior:
  steps: 156250
  batch_size: 32
  lr: 0.002
  widths: [512, 512, 512, 512, 256, 128, 64]
  latent_size: 512
  mapping_layers: 8
  channels: 1
  mixing: 0.9
  r1: 10
  path_length: 2
  average_kimg: 10
  augment_kimg: 500
  kid_images: 1000

iris_train:
  steps: 91336
  batch_size: 16
  lr: 0.0002
  optimizer: muon
  network: gformer
  widths: [256, 256, 256, 256, 128, 64, 32]
  heads: [1, 2, 4, 8]
  residual: true
  pretrained_prior: true
  transformer: true
  steering: split
  deconvolution: 128
  degradation: camera
  shift: 0.03
  schedule: cosine
  momentum: 0.9
  clip: 1
  average_decay: 0.99778
  l1: 1
  sheet: 3
  pyramid: 0.01
  pyramid_steps: 4500
  perceptual: 0
  style: 0
  vgg: vgg16.tv_in1k
  adversarial: 0
  r1: 10

iris_adapt:
  steps: 5000
  batch_size: 16
  lr: 0.00005
  capture_share: 0.5

iris_evaluate:
  degradation: paper
  frames: 500
  lpips_images: 20000
  resamples: 1000

face_align:
  allow_sample: false

face_morphable:
  model: ict
  texture_faces: 2000

face_regressor:
  steps: 100000
  batch_size: 32
  lr: 0.0003
  backbone: resnet50.a1_in1k
  input_size: 224
  render_size: 128
  rendered_share: 1
  jitter: 0.05
  clean_share: 0.3
  photometric: 1.92
  landmarks: 0.01
  coefficients: 0.001

face_priors:
  render_size: 128
  shots: 2

face_train:
  steps: 254328
  batch_size: 64
  lr: 0.0003
  optimizer: muon
  schedule: cosine
  clip: 1
  loss: log_mse
  features: 0.4
  clean_share: 0.5
  shift: true
  network: sam3d
  with_prior: true
  width: 64
  condition_width: 128
  spatial_blocks: 8
  channel_blocks: 32
  upsampler: shuffle
  residual: true
  mirror_average: true

face_evaluate:
  faces: 1000
  detect: true
  lpips_images: 20000
  resamples: 1000
