"""The page's layout, and what its controls do."""

import html
from importlib.resources import files
from pathlib import Path
from typing import Any

import gradio as gr

from hyro_mmseg.apis import Predictor
from hyro_mmseg.errors import InputError
from hyro_mmseg.web.answers import Answers

CSS = """
#legend ul { columns: 11em; list-style: none; margin: 0; padding: 0; }
#legend li { align-items: center; break-inside: avoid; display: flex; gap: .5em; margin: 0 0 .3em; }
#legend span { border: 1px solid #888; border-radius: .2em; flex: none; height: 1em; width: 1em; }
#legend bdi { overflow-wrap: anywhere; }
#legend output { margin-left: auto; opacity: .7; }
#legend [role=alert] { border-left: .25em solid #d33; padding-left: .6em; }
"""
# Photos that scikit-image ships: NASA's and SpaceX's are in the public domain, the others CC0.
_EXAMPLES = {
    'astronaut.png': 'face, hair, jacket, helmet, flag',
    'coffee.png': 'cup, spoon, table',
    'chelsea.png': 'eye, ear, fur',
    'rocket.jpg': 'rocket, tower, sky',
}


def build_page(predictor: Predictor, folder: Path) -> gr.Blocks:
    """``folder`` is Gradio's cache, which holds every upload and result."""
    answers = Answers(predictor, folder)

    def segment(
        photo: str | None, words: str, background: bool, threshold: float, refine: bool
    ) -> tuple:
        """Label a photo with words, and give the overlay, legend, files and each class's share."""
        try:
            answer = answers(Path(photo) if photo else None, words, background, threshold, refine)
        except InputError as error:
            message = f'<p role="alert">{html.escape(str(error))}</p>'
            return None, message, None, {'error': str(error)}
        downloads = [str(path) for path in answer.downloads]
        return str(answer.overlay), answer.legend, downloads, {'shares': answer.shares}

    with gr.Blocks(title='HyRo', analytics_enabled=False, delete_cache=(600, 3600)) as page:
        gr.Markdown('# HyRo\nDrop a photo, type some words, and every pixel gets one of them.')
        with gr.Row():
            with gr.Column(scale=2):
                photo = gr.Image(
                    label='Photo', type='filepath', sources=['upload'], height=260, elem_id='photo'
                )
                words = gr.Textbox(
                    ', '.join(predictor.own_classes.names) if predictor.own_classes else '',
                    label='Words',
                    placeholder='cat, dog, sofa|couch',
                    max_lines=1,
                )
                button = gr.Button('Label', variant='primary')
                with gr.Group():
                    background = gr.Checkbox(
                        not predictor.own_classes, label='Leave what fits no word to a background'
                    )
                    refine = gr.Checkbox(
                        predictor.model.protocol.refine, label="Follow the photo's edges"
                    )
                    threshold = gr.Slider(0, 1, 0, step=0.05, label='Least confidence')
            with gr.Column(scale=3):
                overlay = gr.Image(
                    label='Result',
                    interactive=False,
                    height=420,
                    buttons=['fullscreen'],
                    elem_id='result',
                )
                legend = gr.HTML(elem_id='legend')
                downloads = gr.File(
                    label='Label map, COCO JSON and cut-outs',
                    interactive=False,
                    height=260,
                    elem_id='downloads',
                )
        photos = files('skimage') / 'data'
        gr.Examples(
            [[str(photos / name), text] for name, text in _EXAMPLES.items()],
            [photo, words],
            cache_examples=False,
        )

        inputs, outputs = (
            [photo, words, background, threshold, refine],
            [overlay, legend, downloads, gr.JSON(visible=False)],
        )
        # All share one function, so Gradio's queue runs one of them at a time.
        triggers = [
            button.click,
            words.submit,
            photo.change,
            background.input,
            refine.input,
            threshold.release,
        ]
        gr.on(triggers, segment, inputs, outputs, api_name='segment', trigger_mode='always_last')

    def upload_of(payload: Any) -> str | None:
        """Gradio would open the file first, and report a bad one as a crash."""
        if payload is not None and not Path(payload.path or '').resolve().is_relative_to(folder):
            raise gr.Error('Upload the photo as a file.', print_exception=False)
        return payload and payload.path

    photo.preprocess = upload_of
    return page
