import keras
import numpy as np
from keras import layers
from reference import FOLDER, RANDOM, floats, save_answers


def save(file, model, **inputs):
    outputs = model(inputs if len(inputs) > 1 else next(iter(inputs.values())))
    save_answers(file.partition(".")[0], inputs, [each.numpy() for each in keras.tree.flatten(outputs)])
    model.save(FOLDER / file)


keras.utils.set_random_seed(0)
pictures = keras.Sequential(
    [
        keras.Input((32, 32, 3), name="picture"),
        layers.Rescaling(1 / 255),
        layers.Conv2D(8, 3, activation="relu"),
        layers.BatchNormalization(),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.5),
        layers.Dense(3, activation="softmax"),
    ]
)
save("pictures.keras", pictures, picture=RANDOM.integers(0, 256, (3, 32, 32, 3)).astype(np.float32))

words = keras.Input((None,), dtype="int32", name="words")
scores = layers.Dense(2, name="scores")(layers.LSTM(16)(layers.Embedding(50, 8)(words)))
save("lstm.h5", keras.Model(words, scores), words=RANDOM.integers(0, 50, (3, 9), np.int32))

# The same shape twice and out of alphabetical order, so that a mix-up shows only in the values.
wide, deep = keras.Input((4,), name="wide"), keras.Input((4,), name="deep")
joined = layers.Concatenate()([wide, layers.Dense(4, activation="tanh")(deep)])
heads = {"price": layers.Dense(1)(joined), "demand": layers.Dense(1)(joined)}
save("two-heads.keras", keras.Model({"wide": wide, "deep": deep}, heads), wide=floats(3, 4), deep=floats(3, 4))

keras.Sequential([keras.Input((4,)), layers.Lambda(lambda x: x * 2)]).save(FOLDER / "lambda.keras")
