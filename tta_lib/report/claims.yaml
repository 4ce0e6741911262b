# The two papers' claims, in the form that `tta evaluate --claims` takes. docs/own-claims.md explains it.
# `printed` is quoted: the paper's mean on ViT-B/16. A test holds it to quoted.csv.
# tables: those whose rows `method` and `baseline` are. in_words: how the summary states a main claim.
# data: the family of benchmarks on which the paper measures it. With any_data, others can test it too.

- claim: Ranking views by the true label's loss beats entropy under natural shift
  method: ceiling (oracle), 64 views
  baseline: entropy, 64 views
  printed: 20.72
  key: ceiling-natural
  short: Ceiling vs entropy, natural shift
  source: RTA Table 2
  tables: [rta_table02, rta_table01]
  data: natural shift

- claim: Ranking views by the true label's loss beats entropy across domains
  method: ceiling (oracle), 64 views
  baseline: entropy, 64 views
  printed: 17.75
  key: ceiling-cross
  short: Ceiling vs entropy, across domains
  source: RTA Table 11
  tables: [rta_table11]
  data: cross-domain

- claim: The ceiling rises from 8 views to 64
  method: ceiling (oracle), 64 views
  baseline: ceiling (oracle), 8 views
  printed: 9.56
  key: ceiling-grows
  short: Ceiling, 64 views vs 8
  source: RTA Table 2
  tables: [rta_table02, rta_table01, rta_table11]
  data: natural shift
  any_data: true

- claim: Entropy selection beats zero-shot under natural shift
  method: entropy, 64 views
  baseline: zero-shot
  printed: 7.06
  key: entropy-helps
  short: Entropy vs zero-shot
  source: RTA Table 2
  tables: [rta_table02, rta_table01]
  data: natural shift

- claim: RTA picks better views than entropy
  method: RTA
  baseline: entropy
  printed: 1.62
  key: rta-beats-entropy
  short: RTA vs entropy
  in_words: its accuracy is higher than that of the usual rule, which keeps the crops that the model is surest of
  source: RTA Table 10
  tables: [rta_table10]
  data: natural shift
  any_data: true
  readings:
    At its kindest: ['RTA, kindest', entropy]
    Both with an ensemble: ['RTA, ensemble', 'entropy, ensemble']

- claim: RTA beats zero-shot under natural shift
  method: RTA
  baseline: zero-shot
  printed: 5.7
  key: rta-natural
  short: RTA vs zero-shot, natural shift
  source: RTA Table 3
  tables: [rta_table03]
  data: natural shift
  readings:
    At its kindest: ['RTA, kindest', zero-shot]
    Both with an ensemble: ['RTA, ensemble', 'zero-shot, ensemble']

- claim: RTA beats ZERO under natural shift
  method: RTA
  baseline: ZERO
  printed: 0.66
  key: rta-beats-zero
  short: RTA vs ZERO
  source: RTA Table 3
  tables: [rta_table03]
  data: natural shift
  readings:
    At its kindest: ['RTA, kindest', ZERO]
    Both with an ensemble: ['RTA, ensemble', 'ZERO, ensemble']

- claim: RTA beats zero-shot across domains
  method: RTA
  baseline: zero-shot
  printed: 4.11
  key: rta-cross
  short: RTA vs zero-shot, across domains
  in_words: its accuracy is higher than that of the plain model with no crops
  source: RTA Table 4
  tables: [rta_table04]
  data: cross-domain
  readings:
    At its kindest: ['RTA, kindest', zero-shot]
    Both with an ensemble: ['RTA, ensemble', 'zero-shot, ensemble']

- claim: RTA raises multi-label mAP over zero-shot
  method: RTA
  baseline: zero-shot
  printed: 3.49
  metric: mAP
  key: rta-multi-label
  short: RTA vs zero-shot, multi-label mAP
  source: RTA Table 6
  tables: [rta_table06, rta_table05]
  data: multi-label

- claim: RTA's selector improves TPT
  method: TPT+RTA
  baseline: TPT
  printed: 1.89
  key: rta-in-tpt
  short: TPT with RTA vs without
  source: RTA Table 8
  tables: [rta_table08]
  data: natural shift
  any_data: true

- claim: RTA's selector improves AWT
  method: AWT+RTA
  baseline: AWT
  printed: 2.16
  key: rta-in-awt
  short: AWT with RTA vs without
  source: RTA Table 8
  tables: [rta_table08]
  data: natural shift
  any_data: true

- claim: RTA's selector improves DPE
  method: DPE+RTA
  baseline: DPE
  printed: 3.3
  key: rta-in-dpe
  short: DPE with RTA vs without
  source: RTA Table 8
  tables: [rta_table08]
  data: natural shift
  any_data: true

- claim: Training the regressor on other images changes accuracy by under a point
  method: RTA, another test set
  baseline: RTA, regression set
  printed: -0.06
  margin: 1
  key: rta-any-source
  short: RTA, trained on other images
  source: RTA Tables 7 and 12
  tables: [rta_table07]
  data: natural shift
  any_data: true

- claim: With 80% wrong labels in training, RTA changes by under a point
  method: RTA, 80% wrong labels
  baseline: RTA
  printed: -0.3
  margin: 1
  key: rta-label-noise
  short: RTA, trained on 80% wrong labels
  source: RTA Table 10
  tables: [rta_table10]
  data: natural shift
  any_data: true

- claim: LightGBM is a better regressor than SVR
  method: LightGBM
  baseline: SVR
  printed: 0.53
  key: rta-lightgbm
  short: RTA, LightGBM vs SVR
  source: RTA Table 13
  tables: [rta_table13]
  data: natural shift
  any_data: true

- claim: The predicted loss ranks views like the true loss (Spearman's correlation)
  method: predicted loss
  baseline: null
  metric: Spearman
  key: rta-tracks-loss
  short: RTA's predicted loss vs the true loss
  source: RTA Figure 8
  tables: [rta_figure08]
  data: natural shift
  any_data: true

- claim: More regression rows raise RTA's accuracy
  method: RTA, most rows
  baseline: RTA, fewest rows
  key: rta-more-rows
  short: RTA, more training rows vs fewer
  source: RTA Figure 5
  tables: [rta_figure05]
  data: natural shift
  any_data: true

- claim: SURE beats zero-shot under natural shift
  method: SURE
  baseline: zero-shot
  printed: 5.03
  key: sure-natural
  short: SURE vs zero-shot, natural shift
  source: SURE Table 1
  tables: [sure_table01]
  data: natural shift
  readings:
    At its kindest: ['SURE, kindest', zero-shot]

- claim: SURE beats zero-shot across domains
  method: SURE
  baseline: zero-shot
  printed: 5.45
  key: sure-cross
  short: SURE vs zero-shot, across domains
  in_words: its accuracy is higher than that of the plain model
  source: SURE Table 2
  tables: [sure_table02]
  data: cross-domain
  readings:
    At its kindest: ['SURE, kindest', zero-shot]

- claim: SURE beats TDA across domains
  method: SURE
  baseline: TDA
  printed: 2.51
  key: sure-beats-tda
  short: SURE vs TDA
  source: SURE Table 2
  tables: [sure_table02]
  data: cross-domain
  readings:
    At its kindest: ['SURE, kindest', TDA]
    TDA pooling its views: [SURE, 'TDA, pooled']
    TDA with its authors' prompts: [SURE, 'TDA, own prompts']

- claim: SURE beats BCA across domains
  method: SURE
  baseline: BCA
  printed: 1.45
  key: sure-beats-bca
  short: SURE vs BCA
  source: SURE Table 2
  tables: [sure_table02]
  data: cross-domain
  readings:
    At its kindest: ['SURE, kindest', BCA]

- claim: SURE beats DPE across domains
  method: SURE
  baseline: DPE
  printed: 0.64
  key: sure-beats-dpe
  short: SURE vs DPE
  source: SURE Table 2
  tables: [sure_table02]
  data: cross-domain
  readings:
    At its kindest: ['SURE, kindest', DPE]
    DPE pooling its views: [SURE, 'DPE, pooled']
    DPE with its authors' prompts: [SURE, 'DPE, own prompts']

- claim: Updating prototypes alone beats zero-shot
  method: ProtoOnly
  baseline: zero-shot
  printed: 2.65
  key: sure-prototypes
  short: ProtoOnly vs zero-shot
  source: SURE Table 4
  tables: [sure_table04]
  data: natural shift
  any_data: true
  readings:
    At its kindest: ['ProtoOnly, kindest', zero-shot]

- claim: Weighting the graph by reliability raises accuracy
  method: and reliability
  baseline: with the graph
  printed: 1.07
  key: sure-reliability
  short: SURE's reliability, with vs without
  source: SURE Table 4
  tables: [sure_table04]
  data: natural shift
  any_data: true

- claim: Propagating predictions over the graph raises accuracy
  method: SURE
  baseline: and reliability
  printed: 1.07
  key: sure-propagation
  short: SURE's propagation, with vs without
  source: SURE Table 4
  tables: [sure_table04]
  data: natural shift
  any_data: true
  readings:
    At its kindest: ['SURE, kindest', 'and reliability, kindest']

- claim: SURE's accuracy varies by at most 0.3 points (SD) between stream orders
  method: SURE
  baseline: null
  printed: 0.18
  metric: SD between orders
  margin: 0.3
  key: sure-stable
  short: SURE's deviation between orders
  source: SURE Table 8
  tables: [sure_table08]
  data: cross-domain
  readings:
    At its kindest: ['SURE, kindest', null]

- claim: The 80 templates raise SURE's accuracy over the basic prompt
  method: SURE, ensemble
  baseline: SURE, basic
  printed: 1.1
  key: sure-ensemble
  short: SURE, 80 templates vs one
  source: SURE Table 9
  tables: [sure_table09]
  data: natural shift
  any_data: true

- claim: SURE's graph lowers the calibration error (ECE) across domains
  method: SURE
  baseline: ProtoOnly
  printed: -3.32
  metric: ECE
  key: sure-calibration
  short: SURE vs ProtoOnly, ECE (lower is better)
  in_words: its calibration error, the gap between confidence and accuracy, is lower with the graph than without
  source: SURE Table 10
  tables: [sure_table10]
  data: cross-domain
  readings:
    At its kindest: ['SURE, kindest', 'ProtoOnly, kindest']
