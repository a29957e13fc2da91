format: jb-book
root: book/introduction
parts:
  - caption: Foundations
    chapters:
      - file: notebooks/01_group_actions
      - file: notebooks/02_invariant_learning
  - caption: STL
    chapters:
      - file: notebooks/03_stl_objective
      - file: notebooks/04_train_stl
      - file: notebooks/05_transformation_space
      - file: notebooks/06_equivariance
      - file: notebooks/07_transfer
      - file: notebooks/08_ablations
  - caption: ABCD
    chapters:
      - file: notebooks/09_disentanglement
      - file: notebooks/10_autoencoder_invariance
      - file: notebooks/11_train_abcd
      - file: notebooks/12_retrieval_and_translation
  - caption: Practice
    chapters:
      - file: notebooks/13_explorer
      - file: notebooks/14_your_own_images
      - file: notebooks/15_cost
  - caption: Beyond the papers
    chapters:
      - file: notebooks/16_true_groups
      - file: notebooks/17_group_action
      - file: notebooks/18_scale
  - caption: Three real jobs
    chapters:
      - file: notebooks/19_label_one
      - file: notebooks/20_equivariance_error
      - file: notebooks/21_what_to_ignore
  - caption: Findings
    chapters:
      - file: book/closing
      - file: book/ledger
      - file: book/errata
  - caption: Reference
    chapters:
      - file: book/running
      - file: book/data
      - file: book/training
      - file: book/domains
      - file: book/own_code
      - file: book/audit
      - file: book/gpu
      - file: book/records
      - file: book/architecture
      - file: book/api
      - file: book/notation
      - file: book/references
