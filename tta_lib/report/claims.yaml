# Each claim's size is worked out from quoted.csv: `printed` is [table, method, baseline, metric],
# averaged over the datasets that ran if the table has them all, and otherwise over its own.
# rule: gain (the default), within (`margin` points of zero) or positive (no size is printed).
# data: the family of benchmarks on which the paper measures it. any data: it is not worded for
# that family alone, so the paper's other benchmarks can test it too.
# short: its name in the picture. in words: how the summary states a main claim.

ceiling-natural:
  claim: Ranking views by the true label's loss beats entropy under natural shift
  short: Ceiling vs entropy, natural shift
  oracle: true
  source: RTA Table 2
  data: natural shift
  printed: [rta_table02, "ceiling (oracle), 64 views", "entropy, 64 views"]
ceiling-cross:
  claim: Ranking views by the true label's loss beats entropy across domains
  short: Ceiling vs entropy, across domains
  oracle: true
  source: RTA Table 11
  data: cross-domain
  printed: [rta_table11, "ceiling (oracle), 64 views", "entropy, 64 views"]
ceiling-grows:
  claim: The ceiling rises from 8 views to 64
  short: Ceiling, 64 views vs 8
  oracle: true
  source: RTA Table 2
  data: natural shift
  any data: true
  printed: [rta_table02, "ceiling (oracle), 64 views", "ceiling (oracle), 8 views"]
entropy-helps:
  claim: Entropy selection beats zero-shot under natural shift
  short: Entropy vs zero-shot
  source: RTA Table 2
  data: natural shift
  printed: [rta_table02, "entropy, 64 views", zero-shot]
rta-beats-entropy:
  claim: RTA picks better views than entropy
  short: RTA vs entropy
  in words: its accuracy is higher than that of the usual rule, which keeps the crops that the model is surest of
  source: RTA Table 10
  data: natural shift
  any data: true
  printed: [rta_table10, RTA, entropy]
rta-natural:
  claim: RTA beats zero-shot under natural shift
  short: RTA vs zero-shot, natural shift
  source: RTA Table 3
  data: natural shift
  printed: [rta_table03, RTA, zero-shot]
rta-beats-zero:
  claim: RTA beats ZERO under natural shift
  short: RTA vs ZERO
  source: RTA Table 3
  data: natural shift
  printed: [rta_table03, RTA, ZERO]
rta-cross:
  claim: RTA beats zero-shot across domains
  short: RTA vs zero-shot, across domains
  in words: its accuracy is higher than that of the plain model with no crops
  source: RTA Table 4
  data: cross-domain
  printed: [rta_table04, RTA, zero-shot]
rta-multi-label:
  claim: RTA raises multi-label mAP over zero-shot
  short: RTA vs zero-shot, multi-label mAP
  source: RTA Table 6
  data: multi-label
  printed: [rta_table06, RTA, zero-shot, mAP]
rta-in-tpt:
  claim: RTA's selector improves TPT
  short: TPT with RTA vs without
  source: RTA Table 8
  data: natural shift
  any data: true
  printed: [rta_table08, TPT+RTA, TPT]
rta-in-awt:
  claim: RTA's selector improves AWT
  short: AWT with RTA vs without
  source: RTA Table 8
  data: natural shift
  any data: true
  printed: [rta_table08, AWT+RTA, AWT]
rta-in-dpe:
  claim: RTA's selector improves DPE
  short: DPE with RTA vs without
  source: RTA Table 8
  data: natural shift
  any data: true
  printed: [rta_table08, DPE+RTA, DPE]
rta-any-source:
  claim: Training the regressor on other images changes accuracy by under a point
  short: RTA, trained on other images
  source: RTA Tables 7 and 12
  data: natural shift
  any data: true
  printed: [rta_table07, "RTA, ImageNet-V2", "RTA, regression set"]
  rule: within
  margin: 1
rta-label-noise:
  claim: With 80% wrong labels in training, RTA changes by under a point
  short: RTA, trained on 80% wrong labels
  source: RTA Table 10
  data: natural shift
  any data: true
  printed: [rta_table10, "RTA, 80% wrong labels", RTA]
  rule: within
  margin: 1
rta-lightgbm:
  claim: LightGBM is a better regressor than SVR
  short: RTA, LightGBM vs SVR
  source: RTA Table 13
  data: natural shift
  any data: true
  printed: [rta_table13, LightGBM, SVR]
rta-tracks-loss:
  claim: The predicted loss ranks views like the true loss (Spearman's correlation)
  short: RTA's predicted loss vs the true loss
  source: RTA Figure 8
  data: natural shift
  any data: true
  rule: positive
rta-more-rows:
  claim: More regression rows raise RTA's accuracy
  short: RTA, more training rows vs fewer
  source: RTA Figure 5
  data: natural shift
  any data: true
  rule: positive
sure-natural:
  claim: SURE beats zero-shot under natural shift
  short: SURE vs zero-shot, natural shift
  source: SURE Table 1
  data: natural shift
  printed: [sure_table01, SURE, zero-shot]
sure-cross:
  claim: SURE beats zero-shot across domains
  short: SURE vs zero-shot, across domains
  in words: its accuracy is higher than that of the plain model
  source: SURE Table 2
  data: cross-domain
  printed: [sure_table02, SURE, zero-shot]
sure-beats-tda:
  claim: SURE beats TDA across domains
  short: SURE vs TDA
  source: SURE Table 2
  data: cross-domain
  printed: [sure_table02, SURE, TDA]
sure-beats-bca:
  claim: SURE beats BCA across domains
  short: SURE vs BCA
  source: SURE Table 2
  data: cross-domain
  printed: [sure_table02, SURE, BCA]
sure-beats-dpe:
  claim: SURE beats DPE across domains
  short: SURE vs DPE
  source: SURE Table 2
  data: cross-domain
  printed: [sure_table02, SURE, DPE]
sure-prototypes:
  claim: Updating prototypes alone beats zero-shot
  short: ProtoOnly vs zero-shot
  source: SURE Table 4
  data: natural shift
  any data: true
  printed: [sure_table04, ProtoOnly, zero-shot]
sure-reliability:
  claim: Weighting the graph by reliability raises accuracy
  short: SURE's reliability, with vs without
  source: SURE Table 4
  data: natural shift
  any data: true
  printed: [sure_table04, and reliability, with the graph]
sure-propagation:
  claim: Propagating predictions over the graph raises accuracy
  short: SURE's propagation, with vs without
  source: SURE Table 4
  data: natural shift
  any data: true
  printed: [sure_table04, SURE, and reliability]
sure-stable:
  claim: SURE's accuracy varies by at most 0.3 points (SD) between stream orders
  short: SURE's deviation between orders
  source: SURE Table 8
  data: cross-domain
  printed: [sure_table08, SURE, null, SD between orders]
  rule: within
  margin: 0.3
sure-ensemble:
  claim: The 80 templates raise SURE's accuracy over the basic prompt
  short: SURE, 80 templates vs one
  source: SURE Table 9
  data: natural shift
  any data: true
  printed: [sure_table09, "SURE, ensemble", "SURE, basic"]
sure-calibration:
  claim: SURE's graph lowers the calibration error (ECE) across domains
  short: SURE vs ProtoOnly, ECE (lower is better)
  in words: its calibration error, the gap between confidence and accuracy, is lower with the graph than without
  source: SURE Table 10
  data: cross-domain
  printed: [sure_table10, SURE, ProtoOnly, ECE]
  lower is better: true
