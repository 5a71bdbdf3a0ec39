- id: xlaflags-check
  name: xlaflags check
  description: Find XLA flags that are wrong, dead or ignored.
  entry: xlaflags check
  language: python
  files: '(?i)(\.(py|ya?ml|toml|sh|bash|zsh|env|envrc|slurm|sbatch|sub|pbs|mk|flags|flagfile)$|dockerfile|containerfile|makefile)'
  require_serial: true
