"""The examples of docs/watermelon.md in 09f3282."""

import io
import pandas as pd
import fasttree
from fasttree import criteria

MELONS = """色泽,根蒂,敲声,纹理,脐部,触感,密度,含糖率,好瓜
青绿,蜷缩,浊响,清晰,凹陷,硬滑,0.697,0.460,是
乌黑,蜷缩,沉闷,清晰,凹陷,硬滑,0.774,0.376,是
乌黑,蜷缩,浊响,清晰,凹陷,硬滑,0.634,0.264,是
青绿,蜷缩,沉闷,清晰,凹陷,硬滑,0.608,0.318,是
浅白,蜷缩,浊响,清晰,凹陷,硬滑,0.556,0.215,是
青绿,稍蜷,浊响,清晰,稍凹,软粘,0.403,0.237,是
乌黑,稍蜷,浊响,稍糊,稍凹,软粘,0.481,0.149,是
乌黑,稍蜷,浊响,清晰,稍凹,硬滑,0.437,0.211,是
乌黑,稍蜷,沉闷,稍糊,稍凹,硬滑,0.666,0.091,否
青绿,硬挺,清脆,清晰,平坦,软粘,0.243,0.267,否
浅白,硬挺,清脆,模糊,平坦,硬滑,0.245,0.057,否
浅白,蜷缩,浊响,模糊,平坦,软粘,0.343,0.099,否
青绿,稍蜷,浊响,稍糊,凹陷,硬滑,0.639,0.161,否
浅白,稍蜷,沉闷,稍糊,凹陷,硬滑,0.657,0.198,否
乌黑,稍蜷,浊响,清晰,稍凹,软粘,0.360,0.370,否
浅白,蜷缩,浊响,模糊,平坦,硬滑,0.593,0.042,否
青绿,蜷缩,沉闷,稍糊,稍凹,硬滑,0.719,0.103,否"""
X = pd.read_csv(io.StringIO(MELONS))
y = X.pop("好瓜")
looks = X.iloc[:, :6]
print(f"{criteria.entropy(y):.4f} {criteria.information_gain(X['纹理'], y):.4f}")

id3 = fasttree.ID3Classifier().fit(looks, y)
print(fasttree.explain_split(id3, looks, y, node=0))
fasttree.plot_tree(id3).figure.savefig("id3.png")

c45 = fasttree.C45Classifier(variant="textbook", pruning=None).fit(X, y)
fasttree.plot_tree(c45).figure.savefig("c45.png")

unknown = {"色泽": [0, 4, 12], "根蒂": [8, 16], "敲声": [2, 11], "纹理": [7, 9], "脐部": [5, 14], "触感": [1, 10]}
partial = looks.apply(lambda column: column.drop(unknown[column.name]))  # the book's data set 2.0α
print(fasttree.export_rules(fasttree.C45Classifier().fit(partial.reindex(looks.index), y)))

cart = fasttree.DecisionTreeClassifier().fit(looks, y)
fasttree.plot_tree(cart).figure.savefig("cart.png")

rows, good = looks[["脐部", "色泽", "根蒂", "敲声", "纹理", "触感"]], y.map({"是": "good", "否": "poor"})
held = rows.index.isin([3, 4, 7, 8, 10, 11, 12])
for pruning in None, "pre_validation", "reduced_error":
    held_out = {"X_val": rows[held], "y_val": good[held]} if pruning else {}
    tree = fasttree.ID3Classifier(pruning=pruning).fit(rows[~held], good[~held], **held_out)
    print(pruning, tree.get_n_leaves(), "leaves,", round(7 * tree.score(rows[held], good[held])), "right")

tree = fasttree.DecisionTreeClassifier(pruning="cost_complexity", cv=17, random_state=0).fit(looks, y)
fasttree.plot_pruning(tree).figure.savefig("pruning.png")
