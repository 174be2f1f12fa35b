# The recipe, one section a stage. `biorestore use demo|cpu|gpu|paper` rewrites the values, and
# `dvc exp run -S iris_train.lr=1e-4` tries one. Batch sizes are global.

sample_iris:
  seed: 0
  people: 120
  captures: 4                 # of each eye

iris_crop:
  source: data/sample/iris    # a folder of any number of sets; `biorestore add` sets it
  allow_sample: true          # false refuses the built-in data
  val_fraction: 0.15          # of people, by a hash of their id
  test_fraction: 0.25
  max_rejected: 0.3           # stop if a larger share of the images is unusable
  size: 256                   # of a crop, in pixels
  window_radii: 2.3           # a crop's side, in iris radii
  min_radius: 50              # of the iris, in pixels of the frame
  min_visible: 0.35           # share of the iris that lids and lashes leave
  min_sharpness: 0.35         # fine over coarse texture; about 0.8 in focus, 0.2 badly blurred

iris_prior:
  seed: 0
  steps: 300
  batch_size: 4
  lr: 0.005
  widths: [64, 64, 64, 32, 32] # channels at 4, 8, 16... px; the last level draws squares of pixels
  latent_size: 64
  mapping_layers: 2
  channels: 1                 # 3 repeats the grey, as the authors do
  mixing: 0.9                 # chance of style mixing
  r1: 10                      # weight of the R1 penalty
  path_length: 2              # weight of the path length penalty
  average_kimg: 0.2           # half-life of the weight average, in thousands of images
  augment_kimg: 20            # how fast augmentation may go from none to all
  kid_images: 64              # 0 skips KID and its ResNet-18 download

iris_train:
  seed: 0
  steps: 1500
  batch_size: 2
  lr: 0.002
  optimizer: muon             # or adam, the authors'
  network: gformer            # or a baseline: unet, edsr, rcan, esrgan
  widths: [32, 32, 64, 64, 32] # of encoder and up path, level for level with iris_prior.widths
  heads: [1, 2]               # one Transformer level each, from the largest
  residual: true              # correct the input; false redraws it, as the authors do
  pretrained_prior: true      # these three are for ablations: false leaves the prior untrained,
  transformer: true           # false has convolution blocks,
  steering: split             # and `whole` or `sum` replaces SFT on half the prior's channels
  degradation: paper          # paper, or capture: with defocus, noise and JPEG too
  shift: 0.03                 # largest random shift of a crop, as a share of its side
  schedule: cosine            # or constant
  momentum: 0.9               # Adam's first beta
  clip: 1                     # largest length of the gradient; 0 for no limit
  average_decay: 0.99         # of the weight average, a step
  l1: 1                       # weights of the losses; 0 turns one off
  sheet: 3                    # L1 on the visible, unwrapped iris
  pyramid: 0.01
  pyramid_steps: 200          # the pyramid loss ends here
  perceptual: 0
  style: 0
  vgg: vgg16.tv_in1k          # for those two; or vgg19.tv_in1k
  adversarial: 0
  r1: 10

iris_adapt:                   # trains only if data/captures holds captures
  seed: 0
  steps: 300
  batch_size: 2
  lr: 0.0003
  capture_share: 0.5          # of each batch; the rest is base data

iris_evaluate:
  model: iris_adapt           # or iris_train, before any captures
  split: test                 # use val while you choose a recipe
  degradation: paper          # of the probes
  lpips_images: 32            # how many LPIPS sees; 0 skips it and its VGG-16 download
  resamples: 1000             # of people, for the intervals; 40 or more

own_matcher:                  # for iris_evaluate and the gate: see docs/researcher/evaluation.md
  command: ''                 # it reads pairs of files, and prints a score for each
  minutes: 120                # one call may take so long

retrain:                      # for `biorestore retrain`; no stage depends on it
  min_new: 50                 # with fewer new captures, nothing is trained
  per_eye: 12                 # most captures in use of one eye
  refresh_days: 30            # after these, a capture makes way for a new one
  idle_nights: 3              # notify after so many with no usable capture
  min_gain: 0.002             # in a probe's lead over the nearest other eye, to take over
  lucky_one_in: 365           # of equally good challengers, no more than this get through
  max_far_rise: 0.0001        # the guards' tolerances, in false and true accepts
  max_tar_loss: 0.002
  max_training_rise: 0        # and in the share of strangers who match a training person

sample_face:
  seed: 0
  people: 400
  captures: 2                 # of each person

face_align:
  source: data/sample/face    # a folder of any number of sets; `biorestore add` sets it
  allow_sample: true
  val_fraction: 0.1           # for photographs; CelebA brings its own partition
  test_fraction: 0.1
  max_rejected: 0.3
  min_side: 128               # of a face's window, in pixels of the photograph

face_morphable:
  model: builtin              # builtin, ict or basel
  folder: data/morphable      # BFM_model_front.mat, or ICT's FaceXModel (else it is downloaded)
  texture_faces: 2000         # ict: training faces that its texture basis is learned from

face_regressor:
  seed: 0
  steps: 1000
  batch_size: 24
  lr: 0.002
  backbone: small             # or pretrained: resnet18.a1_in1k, and the same for 34, 50 and 101
  input_size: 64              # the small face is enlarged to this
  render_size: 64             # of the training render
  rendered_share: 0.25        # of each batch; the rest teach by their landmarks alone
  jitter: 0.05                # largest random shift, zoom and turn, as a share of the side
  photometric: 1.92           # weights of the losses
  landmarks: 0.01
  coefficients: 0.0003

face_priors:
  render_size: 64             # drawn at this size, then reduced to the small image's

face_train:
  seed: 0
  steps: 600
  batch_size: 8
  lr: 0.003
  optimizer: muon
  schedule: cosine            # or halving: five equal parts, each at half the last rate
  loss: log_mse               # its logarithm, face by face, as in PSNR; or mse
  shift: true                 # move each face by up to half a small pixel, and reduce it anew
  network: sam3d              # or a baseline: srcnn, vdsr, rcan
  with_prior: true            # false gives it zeros for a prior
  width: 32
  condition_width: 32         # of the four convolutions that read the prior
  spatial_blocks: 2
  channel_blocks: 2
  upsampler: shuffle          # or nearest, the authors'
  residual: true              # add the output to the bicubic enlargement
  mirror_average: false       # restore with the mean for a face and its mirror image: twice the work

face_evaluate:
  split: test
  prior_shift: 0              # moves the rendered face down, in pixels of the small image
  lpips_images: 32
  resamples: 1000
