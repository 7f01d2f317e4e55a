- id: shiftspec-fmt
  name: shiftspec fmt
  entry: shiftspec fmt
  language: python
  files: \.shift$
- id: shiftspec-check
  name: shiftspec check
  entry: shiftspec check
  language: python
  files: \.shift$
