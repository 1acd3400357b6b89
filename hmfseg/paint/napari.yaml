name: hmfseg
display_name: hmfseg
categories: [Segmentation, Annotation]
contributions:
  commands:
    - id: hmfseg.paint
      title: Draw strokes, and see the labels follow
      python_name: hmfseg.paint.window:Starter
  widgets:
    - command: hmfseg.paint
      display_name: Paint
