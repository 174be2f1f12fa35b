# The authors' networks, losses and schedules. The prior sees five million images, and SAM3D's
# steps are 100 epochs of CelebA's 162,770 training faces.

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
  channels: 3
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
  optimizer: adam
  network: gformer
  widths: [256, 256, 256, 256, 128, 64, 32]
  heads: [1, 2, 4, 8]
  residual: false
  pretrained_prior: true
  transformer: true
  steering: split
  deconvolution: 0
  degradation: paper
  shift: 0
  schedule: constant
  momentum: 0
  clip: 0
  average_decay: 0.99778
  l1: 0.1
  sheet: 0
  pyramid: 1
  pyramid_steps: 50000
  perceptual: 1
  style: 50
  vgg: vgg19.tv_in1k
  adversarial: 0.1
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
  model: basel
  texture_faces: 2000

face_regressor:
  steps: 100000
  batch_size: 32
  lr: 0.0001
  backbone: resnet50.a1_in1k
  input_size: 224
  render_size: 128
  rendered_share: 1
  jitter: 0.05
  clean_share: 1
  photometric: 1.92
  landmarks: 0.0016
  coefficients: 0.0003

face_priors:
  render_size: 128
  shots: 0

face_train:
  steps: 254328
  batch_size: 64
  lr: 0.0001
  optimizer: adam
  schedule: halving
  clip: 0
  loss: mse
  features: 0
  clean_share: 1
  shift: false
  network: sam3d
  with_prior: true
  width: 64
  condition_width: 128
  spatial_blocks: 8
  channel_blocks: 32
  upsampler: nearest
  residual: false
  mirror_average: false

face_evaluate:
  faces: 1000
  detect: true
  lpips_images: 20000
  resamples: 1000
