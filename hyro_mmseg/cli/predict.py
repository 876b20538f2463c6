"""Label each pixel of your photos or videos with one of your words."""

import argparse
from dataclasses import replace

from hyro_mmseg.checkpoints.model_file import ModelFile
from hyro_mmseg.checkpoints.zoo import find_model
from hyro_mmseg.cli import config_options, follow
from hyro_mmseg.cli.examples import read_examples
from hyro_mmseg.cli.flags import read_options
from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.inference.examples.classes import AnyClasses, spell_out
from hyro_mmseg.inference.objects.splitting import things_of
from hyro_mmseg.inference.predictor import Predictor
from hyro_mmseg.inference.runs import find_inputs, label_inputs, make_request
from hyro_mmseg.inference.words.explanation import explain
from hyro_mmseg.inference.words.resolving import names_a_list, to_vocabulary
from hyro_mmseg.io.formats import takes_backdrop
from hyro_mmseg.io.photos import read_backdrop
from hyro_mmseg.limits import check_share
from hyro_mmseg.models.query import Query
from hyro_mmseg.utils.progress import say


def run(args: argparse.Namespace) -> None:
    check_share('--opacity', args.opacity)
    if args.on is not None:
        read_backdrop(args.on)
        if not any(map(takes_backdrop, args.format)):
            args.format = [*args.format, 'cutout']
    if args.follow:
        return follow.run(args)
    classes, options = checked_classes(args), read_options(args)
    inputs = find_inputs(args.inputs, options, args.format, args.video)
    for line in [
        *map('warning: {}'.format, inputs.notes),
        *map('skipped: {}'.format, inputs.problems),
    ]:
        say(line)

    predictor = config_options.open_predictor(args)
    query = read_query(predictor, classes, args)
    if 'blur' in args.format and not options.objects and things_of(query.vocabulary, True):
        options = replace(options, objects=True)  # The label map alone misses many heads and faces.
    if options.objects:
        things = [query.vocabulary.names[i] for i in things_of(query.vocabulary, options.objects)]
        names = first_few(things, 10) or 'no class, since none can be counted'
        say(f'Splitting into objects: {names}. To choose, name the classes after --objects.')

    words = spell_out(classes if isinstance(classes, list) else (), query.vocabulary)
    request = make_request(predictor, query, options, args.opacity, words, args.on)
    problems = label_inputs(
        inputs,
        predictor,
        query,
        request,
        args.out,
        args.format,
        skip_done=args.skip_done,
        overwrite=args.overwrite,
    )
    if count := len(inputs.problems) + len(problems):
        raise InputError(f'{count} of the inputs failed; see above.')


def checked_classes(args: argparse.Namespace) -> AnyClasses | None:
    """The classes that the flags name, or ``None`` for the model's own. No model is loaded."""
    if classes := args.classes and class_words(args.classes):
        to_vocabulary(classes)
    if examples := read_examples(args):
        return [*([classes] if isinstance(classes, str) else classes or ()), examples]
    if classes:
        return classes
    if not (args.model and ModelFile.read(find_model(args.model)).own_classes):
        raise InputError('Name what to look for, as in --classes cat dog, or give an --example.')
    return None


def read_query(predictor: Predictor, classes: AnyClasses | None, args: argparse.Namespace) -> Query:
    """Read the classes, warn of any that will not work as they are meant, and explain if asked."""
    options = read_options(args)
    query = predictor.query(classes, options)
    for doubt in predictor.doubts(query.vocabulary, options):
        say(f'warning: {doubt}')
    if args.explain:
        print(explain(query.vocabulary))
    return query


def class_words(given: list[str]) -> str | list[str]:
    """What was meant by ``cat dog``, ``cat, dog``, ``cat,dog`` or a lone file or benchmark."""
    if len(given) == 1 and names_a_list(given[0]):
        return given[0]
    words = given[0].removesuffix(',').split(',') if len(given) == 1 else given
    return [word.removesuffix(',') for word in words]
