from keras_ureg.cli import app

app(prog_name="keras-ureg")
