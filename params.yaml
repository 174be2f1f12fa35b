# The recipe: every parameter of the pipeline, in one section for each stage.
# `biorestore use demo|cpu|gpu|paper` sets the values to those of a profile, and
# `dvc exp run -S iris_train.lr=1e-4` tries another value for one key.
# A batch size is the total over all GPUs. A share or a rate is a number from 0 to 1.

sample_iris:                  # generates the synthetic irises of the demo
  seed: 0                     # random seed
  people: 160                 # number of people
  captures: 3                 # images of each eye

iris_crop:                    # segments, screens and crops the irises
  source: data/sample/iris    # folder of one or more data sets; `biorestore add` sets it
  allow_sample: true          # false refuses to run on the built-in sample data
  val_fraction: 0.15          # share of people for validation, chosen by a hash of their name
  test_fraction: 0.25         # share of people for testing
  max_rejected: 0.3           # the stage stops if a larger share of the images is unusable
  size: 256                   # side of a crop, in pixels
  window_radii: 2.3           # side of a crop, in iris radii
  min_radius: 50              # smallest iris radius to keep, in pixels of the frame
  min_visible: 0.35           # smallest share of the iris that lids and lashes must leave visible
  min_sharpness: 0.35         # lowest sharpness to keep, as a ratio of fine to coarse texture;
                              # about 0.8 is in focus, and 0.2 is badly blurred

iris_prior:                   # trains the StyleGAN2 prior
  seed: 0                     # random seed
  steps: 300                  # training steps
  batch_size: 4               # images in a step
  lr: 0.005                   # learning rate
  widths: [64, 64, 64, 32, 32] # channels at 4, 8, 16... px; if the last level is smaller than
                               # a crop, each of its positions outputs a square of pixels
  latent_size: 64             # length of the latent vector
  mapping_layers: 2           # layers in the mapping network
  channels: 1                 # image channels: 1, or 3 to repeat the grey as the authors do
  mixing: 0.9                 # probability of style mixing
  r1: 10                      # weight of the R1 penalty
  path_length: 2              # weight of the path length penalty
  average_kimg: 0.2           # half-life of the weights' EMA, in thousands of images
  augment_kimg: 20            # thousands of images that the adaptive augmentation needs
                              # to raise its probability from 0 to 1
  kid_images: 64              # images scored with KID; 0 skips it and its ResNet-18 download

iris_train:                   # trains Gformer on the base data
  seed: 0                     # random seed
  steps: 2500                 # training steps
  batch_size: 2               # images in a step
  lr: 0.002                   # learning rate
  optimizer: muon             # muon, or adam as the authors use
  network: gformer            # gformer, or a baseline: unet, edsr, rcan or esrgan
  widths: [32, 32, 64, 64, 32] # encoder and up-path channels, one for each of iris_prior.widths
  heads: [1, 2]               # attention heads at each Transformer level, largest level first
  residual: true              # true corrects the input; false generates it anew, as the authors do
  pretrained_prior: true      # ablation: false leaves the prior untrained
  transformer: true           # ablation: false replaces Transformer blocks with convolutions
  steering: split             # ablation: split applies SFT to half of the prior's channels,
                              # whole applies it to all of them, and sum replaces it with a sum
  deconvolution: 64           # size in pixels at which the blur is first estimated and undone:
                              # 32, 64 or 128; 0 turns that off
  degradation: camera         # camera simulates a lens and sensor on whole frames; paper is the
                              # authors' blur of crops, and capture adds defocus, noise and JPEG
  shift: 0.03                 # for paper and capture: largest shift of a crop, as a share of its side
  schedule: cosine            # learning rate schedule: cosine or constant
  momentum: 0.9               # Adam's first beta
  clip: 1                     # largest gradient norm; 0 turns clipping off
  average_decay: 0.99         # decay of the weights' EMA, per step
  l1: 1                       # weight of the L1 loss; any other loss is off when its weight is 0
  sheet: 3                    # weight of the L1 loss on the visible part of the normalized iris
  pyramid: 0.01               # weight of the pyramid loss
  pyramid_steps: 200          # the pyramid loss is turned off after this many steps
  perceptual: 0               # weight of the perceptual loss
  style: 0                    # weight of the style loss
  vgg: vgg16.tv_in1k          # network for the perceptual and style losses; or vgg19.tv_in1k
  adversarial: 0              # weight of the adversarial loss
  r1: 10                      # weight of the R1 penalty, used only with the adversarial loss

iris_adapt:                   # fine-tunes Gformer, if data/captures holds captures
  seed: 0                     # random seed
  steps: 300                  # training steps
  batch_size: 2               # images in a step
  lr: 0.0003                  # learning rate
  capture_share: 0.5          # share of each batch that is captures; the rest is base data

iris_evaluate:                # measures recognition and writes the iris report
  model: iris_adapt           # iris_adapt, or iris_train for the model before fine-tuning
  split: test                 # people to evaluate on: test, or val while you choose parameters
  degradation: paper          # for the paper's protocol on crops, and the audit: paper or capture
  frames: 40                  # whole frames that are restored in each camera condition
  lpips_images: 32            # images scored with LPIPS; 0 skips it and its VGG-16 download
  resamples: 1000             # bootstrap resamples of people, for the intervals; 40 or more

own_matcher:                  # an external matcher for iris_evaluate and the gate;
                              # see docs/researcher/evaluation.md
  command: ''                 # program that reads pairs of files and prints a score for each
  minutes: 120                # time limit for one call, in minutes

retrain:                      # settings for `biorestore retrain`; no stage depends on them
  min_new: 50                 # fewest new captures for which a run trains
  per_eye: 12                 # most good captures in use for one eye; poor ones have the same cap
  refresh_days: 30            # age in days at which a newer capture may replace an old one
  idle_nights: 3              # notify the webhook after this many nights with no usable capture
  min_gain: 0.002             # smallest gain in the mean margin, a distance, that earns promotion
  lucky_one_in: 365           # at most one in this many equally good models is promoted by chance
  max_far_rise: 0.0001        # largest rise in the false accept rate that the gate allows
  max_tar_loss: 0.002         # largest fall in the true accept rate that the gate allows
  max_training_rise: 0        # largest rise in the share of probes that match a training person

sample_face:                  # generates the synthetic faces of the demo
  seed: 0                     # random seed
  people: 400                 # number of people
  captures: 2                 # images of each person

face_align:                   # detects, aligns and crops the faces
  source: data/sample/face    # folder of one or more data sets; `biorestore add` sets it
  allow_sample: true          # false refuses to run on the built-in sample data
  val_fraction: 0.1           # share of people for validation; CelebA uses its own partition
  test_fraction: 0.1          # share of people for testing
  max_rejected: 0.3           # the stage stops if a larger share of the images is unusable
  min_side: 128               # smallest face window to keep, in pixels of the photograph

face_morphable:               # prepares the 3D morphable model
  model: builtin              # builtin, ict or basel
  folder: data/morphable      # folder with BFM_model_front.mat or ICT's FaceXModel;
                              # ICT's files are downloaded if they aren't there
  texture_faces: 2000         # for ict: training faces from which the texture basis is learnt

face_regressor:               # trains the network that predicts a small face's 3D coefficients
  seed: 0                     # random seed
  steps: 1000                 # training steps
  batch_size: 24              # images in a step
  lr: 0.002                   # learning rate
  backbone: small             # small, or a pretrained resnet18.a1_in1k (also 34, 50 and 101)
  input_size: 64              # side to which the small face is upscaled, in pixels
  render_size: 64             # side of the face rendered in training, in pixels
  rendered_share: 0.25        # share of each batch that is rendered, for the photometric loss
  jitter: 0.05                # largest random shift, zoom and rotation, as a share of the side
  clean_share: 0.3            # share of clean reductions; the rest come through a simulated camera
  photometric: 1.92           # weight of the photometric loss
  landmarks: 0.01             # weight of the landmark loss
  coefficients: 0.0003        # weight of the penalty on large coefficients

face_priors:                  # renders the 3D prior for each small face
  render_size: 64             # side of the render in pixels, before reduction to the small face's
  shots: 2                    # simulated cameras for each face and scale, each with its own prior

face_train:                   # trains SAM3D, at 4x and at 8x
  seed: 0                     # random seed
  steps: 600                  # training steps
  batch_size: 8               # images in a step
  lr: 0.003                   # learning rate
  optimizer: muon             # muon or adam
  schedule: cosine            # learning rate schedule: cosine, or halving after each fifth
  clip: 0                     # largest gradient norm, or 0 for no clipping
  loss: log_mse               # mse, or log_mse for the logarithm of each face's MSE, as in PSNR
  features: 0.4               # weight of the loss on ResNet-18's features of the shots
  clean_share: 0.5            # share of clean reductions; the rest are face_priors' shots, if any
  shift: true                 # true moves each face at random, by up to half a pixel of the
                              # small image, and then reduces it again
  network: sam3d              # sam3d, or a baseline: srcnn, vdsr or rcan
  with_prior: true            # ablation: false replaces the prior with zeros
  width: 32                   # channels of the network
  condition_width: 32         # channels of the convolutions that read the prior
  spatial_blocks: 2           # number of spatial attention blocks
  channel_blocks: 2           # number of channel attention blocks
  upsampler: shuffle          # shuffle for pixel shuffle, or nearest as the authors use
  residual: true              # true adds the network's output to the bicubic upscaling
  mirror_average: false       # true averages the results for a face and its mirror image,
                              # which doubles the work of restoring

face_evaluate:                # measures image quality and writes the face report
  split: test                 # people to evaluate on: test, or val while you choose parameters
  prior_shift: 0              # ablation: moves the rendered face down, in pixels of the small image
  faces: 40                   # faces that are restored in each camera condition
  detect: false               # true finds them with YuNet, as `restore` does, so some are refused
  recognizer: ''              # ONNX face embedding model, such as SFace or ArcFace, for identity
  matcher: ''                 # or a command that scores pairs; see docs/researcher/evaluation.md
  lpips_images: 32            # images scored with LPIPS; 0 skips it and its VGG-16 download
  resamples: 1000             # bootstrap resamples of people, for the intervals; 40 or more
